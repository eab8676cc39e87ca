// One of the vendor's libraries, loaded at run time.
#pragma once

#include <dlfcn.h>

#include "base/errors.h"

namespace einfold::gpu {

class SharedLibrary {
 public:
  // By its name alone, so that a copy that the process has already loaded is the one used.
  SharedLibrary(std::string_view title, int version)
      : title_(title),
        name_(concat("lib", lowercase(title), ".so.", version)),
        handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    fail_setup(title, " did not load: ", dlerror(), ". Put the folder of ", name_,
               " in LD_LIBRARY_PATH, or install the nvidia-", lowercase(title),
               " package with pip.");
  }

  template <class Function>
  Function find(const char* symbol) const {
    void* address = dlsym(handle_, symbol);
    if (address == nullptr) fail_setup(name_, " lacks ", symbol, ". Install a newer ", title_, ".");
    return reinterpret_cast<Function>(address);
  }

 private:
  std::string title_;
  std::string name_;
  void* handle_;
};

}  // namespace einfold::gpu
