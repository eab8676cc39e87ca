// Finds one of a GPU vendor's libraries: in the process, the toolkit, a conda environment or
// NVIDIA's wheels.
#pragma once

#include <string>
#include <string_view>

namespace einfold::gpu {

class SharedLibrary {
 public:
  // Such as ("cuBLAS", 13) for libcublas.so.13. Throws, with the places searched, the other
  // versions that they hold and the loader's own messages.
  SharedLibrary(std::string_view title, int version);

  const std::string& path() const { return path_; }

  template <class Function>
  Function find(const char* symbol) const {
    return reinterpret_cast<Function>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  std::string title_;
  void* handle_;
  std::string path_;
};

}  // namespace einfold::gpu
