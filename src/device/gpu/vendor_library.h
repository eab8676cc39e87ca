// Finds one of a GPU vendor's libraries: in the process, the toolkit, a conda environment or
// NVIDIA's wheels.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace einfold::gpu {

class SharedLibrary {
 public:
  // Such as ("cuBLAS", {13, 12}) for libcublas.so.13, or else .12. Throws, with the places searched
  // for the first, the other versions that they hold and the loader's own messages.
  SharedLibrary(std::string_view title, const std::vector<int>& versions);

  const std::string& path() const { return path_; }
  int version() const { return version_; }
  bool has(const char* symbol) const;

  template <class Function>
  Function find(const char* symbol) const {
    return reinterpret_cast<Function>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  std::string title_;
  void* handle_ = nullptr;
  int version_ = 0;
  std::string path_;
};

// The file of a library in this process whose name begins so, or empty.
std::string loaded_library(std::string_view start);

}  // namespace einfold::gpu
