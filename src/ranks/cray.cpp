#include "ranks/cray.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "ranks/launcher.h"

namespace einfold {
namespace {

// A folder may hold the libraries of all PrgEnvs, so that of the loaded one goes first.
std::vector<std::string> cray_libraries_in(const std::string& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("libmpi_") && name.ends_with(".so.12")) paths.push_back(entry.path());
  }
  const std::string compiler = lowercase(variable("PE_ENV"));
  const std::string own = "libmpi_" + (compiler == "nvhpc" ? "nvidia" : compiler);
  std::ranges::sort(paths, {}, [&](const std::filesystem::path& path) {
    return std::pair(!path.filename().string().starts_with(own), path);
  });
  return {paths.begin(), paths.end()};
}

}  // namespace

std::vector<std::string> cray_mpi_libraries() {
  std::vector<std::string> folders;
  if (const std::string own = variable("CRAY_MPICH_DIR"); !own.empty()) folders = {own + "/lib"};
  for (const char* list : {"LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH"}) {
    std::ranges::copy(split(variable(list), ':'), std::back_inserter(folders));
  }
  folders.emplace_back("/opt/cray/pe/lib64");
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    if (folder.starts_with('/'))
      std::ranges::move(cray_libraries_in(folder), std::back_inserter(paths));
  }
  return paths;
}

std::string load_cray_gpu_transport() {
  if (std::strtol(variable("MPICH_GPU_SUPPORT_ENABLED").c_str(), nullptr, 10) == 0) return "";
  std::vector<std::string> names{"libmpi_gtl_cuda.so", "libmpi_gtl_hsa.so"};
  const std::string target = variable("CRAY_ACCEL_TARGET");
  if (std::error_code error;
      target.empty() ? std::filesystem::exists("/dev/kfd", error) : target.starts_with("amd")) {
    std::ranges::reverse(names);
  }
  for (const std::string& name : names) {
    if (dlopen((name + ".0").c_str(), RTLD_LAZY | RTLD_GLOBAL | RTLD_NOLOAD) != nullptr) return "";
  }
  const std::string root = variable("CRAY_MPICH_ROOTDIR");
  std::string reasons;
  for (const std::string& name : names) {
    std::vector<std::string> places{name + ".0", name};
    if (!root.empty()) places.insert(places.begin(), concat(root, "/gtl/lib/", name));
    for (const std::string& place : places) {
      if (dlopen(place.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr) return "";
      if (place == places.front()) reasons += concat("\n    ", dlerror());
    }
  }
  return reasons;
}

}  // namespace einfold
