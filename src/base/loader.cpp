#include "base/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/text.h"

namespace einfold {
// dlopen reports all damage but truncation: it maps the segments without checking the file's size.
std::string truncation_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](auto& into, std::uint64_t offset) {
    file.seekg(static_cast<std::streamoff>(offset));
    return static_cast<bool>(file.read(reinterpret_cast<char*>(&into), sizeof into));
  };
  Elf64_Ehdr header{};
  if (!read(header, 0) || std::memcmp(std::data(header.e_ident), ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    return "";
  }
  std::uint64_t needed = 0;
  Elf64_Phdr segment{};
  for (size_t i = 0; i < header.e_phnum && read(segment, header.e_phoff + (i * sizeof segment));
       ++i) {
    if (segment.p_type == PT_LOAD) needed = std::max(needed, segment.p_offset + segment.p_filesz);
  }
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error || size >= needed) return "";
  return concat(path, ": the file is cut short, with ", size, " of at least ", needed, " bytes");
}

Loaded open_library(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (std::string damage = truncation_of(name); !damage.empty()) return {nullptr, damage};
  }
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  return {handle, handle == nullptr ? dlerror() : ""};
}

std::string path_of_library(void* handle) {
  const link_map* map = nullptr;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) return "";
  std::error_code error;
  const std::filesystem::path path = map->l_name;
  const auto folder = std::filesystem::canonical(path.parent_path(), error);
  return error ? path : folder / path.filename();
}

const std::string& own_folder() {
  static const std::string folder = [] {
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(&own_folder), &info);
    std::error_code error;
    const auto library = std::filesystem::canonical(info.dli_fname, error);
    return (error ? std::filesystem::canonical("/proc/self/exe", error) : library).parent_path();
  }();
  return folder;
}

// Resolved while the library loads, since the loader's path may be relative to that moment.
[[maybe_unused]] static const bool has_found_own_folder = !own_folder().empty();

}  // namespace einfold
