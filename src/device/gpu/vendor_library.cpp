#include "device/gpu/vendor_library.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/errors.h"
#include "base/loader.h"

namespace einfold::gpu {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<fs::path>;

Folders folders_in_variable(const char* name) {
  Folders folders;
  const char* text = std::getenv(name);
  for (const std::string& folder : split(text == nullptr ? "" : text, ':')) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

Folders entries_starting_with(const fs::path& folder, std::string_view start) {
  Folders entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); at != fs::directory_iterator();
       at.increment(error)) {
    if (at->path().filename().string().starts_with(start)) entries.push_back(at->path());
  }
  std::ranges::sort(entries);
  return entries;
}

Folders loaded_files() {
  Folders files;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* all) {
        static_cast<Folders*>(all)->emplace_back(info->dlpi_name);
        return 0;
      },
      &files);
  return files;
}

// Of the vendor's libraries that a framework has brought into the process.
Folders folders_of_loaded(bool is_nvidia) {
  Folders folders;
  for (const fs::path& file : loaded_files()) {
    const std::string name = file.filename();
    if (is_nvidia ? name.starts_with("libcublas") || name.starts_with("libcudart")
                  : name.starts_with("libamdhip") || name.starts_with("librocblas")) {
      folders.push_back(file.parent_path());
    }
  }
  return folders;
}

// Those that the loader tries for a bare name, but for its cache.
Folders folders_of_loader() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&folders_of_loader), &self);
  void* handle = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  Dl_serinfo sizes{};
  if (handle == nullptr || dlinfo(handle, RTLD_DI_SERINFOSIZE, &sizes) != 0) return {};
  std::vector<Dl_serinfo> room((sizes.dls_size / sizeof sizes) + 1, sizes);
  if (dlinfo(handle, RTLD_DI_SERINFO, room.data()) != 0) return {};
  Folders folders;
  for (const Dl_serpath& each : std::span(&room[0].dls_serpath[0], sizes.dls_cnt)) {
    folders.emplace_back(each.dls_name);
  }
  return folders;
}

class LibrarySearch {
 public:
  LibrarySearch(std::string_view title, int version)
      : title_(title),
        package_(lowercase(title)),
        name_(concat("lib", package_, ".so.", version)) {}

  // Null if there is none.
  void* run() {
    handle_ = dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    for (const fs::path& folder : folders_in_variable("LD_LIBRARY_PATH")) try_folder(folder);
    // The user chose that file, and would not notice that another had taken its place.
    if (handle_ == nullptr && !failures_.empty()) fail("Replace or remove that file.");
    for (const fs::path& folder : folders_of_loaded(is_nvidia())) {
      try_folder(folder);
      if (folder.parent_path().parent_path().filename() == "nvidia")
        try_wheels(folder / "../../..");
    }
    is_nvidia() ? try_nvidia_places() : try_toolkits({"ROCM_PATH", "CONDA_PREFIX"});
    for (const fs::path& folder : folders_of_loader()) try_folder(folder);
    if (handle_ == nullptr) try_file(name_);
    try_toolkit(is_nvidia() ? "/usr/local/cuda" : "/opt/rocm");
    return handle_;
  }

  [[noreturn]] void give_up() const {
    fail(concat(
        "Put the folder of ", name_, " in LD_LIBRARY_PATH",
        is_nvidia()
            ? concat(
                  ", set CUDA_HOME, or install einfold[cuda12] or einfold[cuda13] with pip, or lib",
                  package_, " with conda.")
            : ", or set ROCM_PATH."));
  }

 private:
  bool is_nvidia() const { return package_.starts_with("cu"); }

  void try_file(const std::string& file) {
    const Loaded loaded = open_library(file);
    handle_ = loaded.handle;
    if (handle_ == nullptr && std::ranges::count(failures_, loaded.failure) == 0) {
      failures_.push_back(loaded.failure);
    }
  }

  void try_folder(const fs::path& given) {
    std::error_code error;
    const std::string folder = fs::weakly_canonical(fs::absolute(given, error), error);
    if (handle_ != nullptr || error || std::ranges::count(searched_, folder) > 0) return;
    searched_.push_back(folder);
    if (fs::exists(fs::path(folder) / name_, error)) try_file(fs::path(folder) / name_);
  }

  void try_if_present(const fs::path& folder) {
    if (std::error_code error; fs::is_directory(folder, error)) try_folder(folder);
  }

  // Up to CUDA 12 each library has a folder of its own, and since then all share "cu13".
  void try_wheels(const fs::path& packages) {
    try_if_present(packages / "nvidia" / package_ / "lib");
    for (const fs::path& each : entries_starting_with(packages / "nvidia", "cu1")) {
      try_folder(each / "lib");
    }
  }

  void try_environment(const fs::path& prefix) {
    for (const fs::path& python : entries_starting_with(prefix / "lib", "python3")) {
      for (const char* name : {"site-packages", "dist-packages"}) try_wheels(python / name);
    }
  }

  void try_toolkit(const fs::path& root) {
    try_if_present(root / "lib64");
    try_folder(root / "lib");
    for (const fs::path& target : entries_starting_with(root / "targets", "")) {
      try_if_present(target / "lib");
    }
  }

  void try_toolkits(std::initializer_list<const char*> variables) {
    for (const char* variable : variables) {
      for (const fs::path& root : folders_in_variable(variable)) try_toolkit(root);
    }
  }

  void try_nvidia_places() {
    // In a wheel, the plug-in is in einfold/lib/einfold.
    try_wheels(fs::path(own_folder()) / "../../..");
    try_toolkits({"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"});
    for (const fs::path& packages : folders_in_variable("PYTHONPATH")) try_wheels(packages);
    for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
      for (const fs::path& prefix : folders_in_variable(variable)) try_environment(prefix);
    }
    std::error_code error;
    const fs::path program = fs::canonical("/proc/self/exe", error);
    if (!error) try_environment(program.parent_path().parent_path());
    for (const fs::path& folder : folders_in_variable("PATH")) {
      const fs::path compiler = fs::canonical(folder / "nvcc", error);
      if (!error) try_toolkit(compiler.parent_path().parent_path());
    }
  }

  std::string other_versions() const {
    std::vector<std::string> others;
    for (const std::string& folder : searched_) {
      const Folders files = entries_starting_with(folder, concat("lib", package_, ".so."));
      if (!files.empty() && files.front().filename() != name_) others.push_back(files.front());
    }
    if (others.empty()) return "";
    return concat("\n  These are not the version that einfold was built for: ", join(others, ", "),
                  ".");
  }

  [[noreturn]] void fail(const std::string& remedy) const {
    fail_setup(title_, " (", name_, ") did not load: ", join(failures_, "; "),
               ".\n  Searched: ", join(searched_, ", "), ".", other_versions(), "\n  ", remedy);
  }

  std::string_view title_;
  std::string package_;
  std::string name_;
  std::vector<std::string> searched_;
  std::vector<std::string> failures_;
  void* handle_ = nullptr;
};

}  // namespace

SharedLibrary::SharedLibrary(std::string_view title, const std::vector<int>& versions)
    : title_(title) {
  LibrarySearch first(title, versions.front());
  for (const int version : versions) {
    handle_ = version == versions.front() ? first.run() : LibrarySearch(title, version).run();
    if (handle_ == nullptr) continue;
    version_ = version;
    path_ = path_of_library(handle_);
    return;
  }
  first.give_up();
}

bool SharedLibrary::has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address != nullptr) return address;
  fail_setup(path_, " lacks ", symbol, ", so it is older than einfold needs.\n  Install a newer ",
             title_, ", or put the folder of one first in LD_LIBRARY_PATH.");
}

std::string loaded_library(std::string_view start) {
  for (const fs::path& file : loaded_files()) {
    if (file.filename().string().starts_with(start)) return file;
  }
  return "";
}

}  // namespace einfold::gpu
