#include "array/user/build.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/errors.h"
#include "store/file.h"

namespace einfold::kernels {
namespace {

constexpr std::string_view fatbin_magic = "\x50\xED\x55\xBA";
constexpr std::string_view bundle_magic = "__CLANG_OFFLOAD_BUNDLE__";
constexpr std::string_view packed_bundle_magic = "CCOB";

struct Identity {
  std::optional<Place> runs_on;
  std::string text;
};

class Bytes {
 public:
  Bytes(std::string_view bytes, std::string_view path) : bytes_(bytes), path_(path) {}

  void require(std::uint64_t offset, std::uint64_t size) const {
    if (offset <= bytes_.size() && size <= bytes_.size() - offset) return;
    fail_value(path_, " is cut short, at ", bytes_.size(), " bytes. Build the module again.");
  }

  template <class T>
  T at(std::uint64_t offset) const {
    require(offset, sizeof(T));
    T value;
    std::memcpy(&value, &bytes_[offset], sizeof value);
    return value;
  }

  // " for " and the architecture that follows `marker` in the file, or "" if there is no marker.
  std::string target_after(std::string_view marker) const {
    const size_t found = bytes_.find(marker);
    if (found == std::string_view::npos) return "";
    const std::string_view rest = trim(bytes_.substr(found + marker.size(), 16));
    return concat(" for ",
                  rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_")));
  }

  bool has(std::string_view text) const { return bytes_.find(text) != std::string_view::npos; }
  std::string amd_target() const { return target_after("amdhsa--"); }

 private:
  std::string_view bytes_;
  std::string_view path_;
};

// The ELF machine of this library, read from its header, which the loader maps at its base address.
unsigned own_processor() {
  Dl_info own{};
  dladdr(reinterpret_cast<const void*>(&own_processor), &own);
  return static_cast<const Elf64_Ehdr*>(own.dli_fbase)->e_machine;
}

Identity identify_elf(const Bytes& bytes) {
  const auto header = bytes.at<Elf64_Ehdr>(0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64) return {{}, "32-bit code"};
  bytes.require(header.e_phoff, std::uint64_t{header.e_phnum} * header.e_phentsize);
  bytes.require(header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize);
  if (header.e_machine == EM_CUDA) {
    const unsigned shift = header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
    return {Place::cuda, concat("a cubin for sm_", (header.e_flags >> shift) & 0xFFU)};
  }
  if (header.e_machine == EM_AMDGPU) return {Place::hip, "an AMD code object" + bytes.amd_target()};
  if (header.e_type != ET_DYN) return {{}, "an object file or a program"};
  if (header.e_machine != own_processor()) return {{}, "a shared library for another processor"};
  // In such a library the kernels' symbols are host stubs, which would do nothing.
  if (bytes.has(".nv_fatbin") || bytes.has(".hip_fatbin"))
    return {{}, "a shared library with GPU code inside"};
  return {Place::host, "a shared library"};
}

// After the count, each entry has an offset, a size, and a name with its length first.
Identity identify_bundle(const Bytes& bytes) {
  std::uint64_t entry = bundle_magic.size() + 8;
  for (auto left = bytes.at<std::uint64_t>(bundle_magic.size()); left > 0; --left) {
    const auto [offset, size, name_length] = bytes.at<std::array<std::uint64_t, 3>>(entry);
    bytes.require(offset, size);
    bytes.require(entry + 24, name_length);
    entry += 24 + name_length;
  }
  return {Place::hip, "an AMD code object" + bytes.amd_target()};
}

Identity identify(std::string_view image, const std::string& path) {
  const Bytes bytes(image, path);
  if (image.starts_with(ELFMAG)) return identify_elf(bytes);
  if (image.starts_with(bundle_magic)) return identify_bundle(bytes);
  if (image.starts_with(packed_bundle_magic)) return {Place::hip, "an AMD code object"};
  if (image.starts_with(fatbin_magic)) {
    bytes.require(bytes.at<std::uint16_t>(6), bytes.at<std::uint64_t>(8));  // header and body
    return {Place::cuda, "a fatbin"};
  }
  if (bytes.has(".version") && bytes.has(".target")) {
    return {Place::cuda, "PTX" + bytes.target_after(".target")};
  }
  fail_value(path,
             " is not a compiled module. Give a shared library, a cubin, a fatbin, PTX or an "
             "AMD code object.");
}

// dlopen caches a library by its path, and would return the old code after a rebuild. So each
// distinct content gets its own spelling of the path, by extra leading slashes.
std::string spelling_for(const std::string& path, std::string_view bytes) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<size_t>> contents;
  const std::scoped_lock lock(mutex);
  const std::string whole = std::filesystem::absolute(path);
  std::vector<size_t>& seen = contents[whole];
  const size_t hash = std::hash<std::string_view>{}(bytes);
  const size_t number = std::ranges::find(seen, hash) - seen.begin();
  if (number == seen.size()) seen.push_back(hash);
  return std::string(number, '/') + whole;
}

}  // namespace

Build read_build(const std::string& path) {
  std::string bytes = read_text_file(path);
  const Identity identity = identify(bytes, path);
  std::string spelling = spelling_for(path, bytes);
  return {{std::move(spelling), std::move(bytes)},
          identity.runs_on,
          concat(path, " (", identity.text, ")")};
}

std::string_view command_for(Place place) {
  if (place == Place::cuda) return "nvcc -fatbin -arch=native";
  return place == Place::hip ? "hipcc --genco" : "cc -shared -fPIC";
}

}  // namespace einfold::kernels
