#include "device/cpu/modules.h"

#include <dlfcn.h>
#include <link.h>

#include "base/errors.h"
#include "base/table_guard.h"

namespace einfold::cpu {
namespace {

int load_library(int /*ordinal*/, const ModuleImage* image, void** module) {
  return guard_table([&] {
    *module = dlopen(image->path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (*module == nullptr) fail_setup(dlerror(), ".");
  });
}

// dlsym also finds the library's variables, and all that the libraries under it have.
int find_in_library(void* module, const char* name, void** kernel) {
  return guard_table([&] {
    *kernel = dlsym(module, name);
    Dl_info found{};
    void* own = nullptr;
    void* owner = nullptr;
    void* symbol = nullptr;
    const bool is_kernel =
        *kernel != nullptr && dlinfo(module, RTLD_DI_LINKMAP, static_cast<void*>(&own)) == 0 &&
        dladdr1(*kernel, &found, &owner, RTLD_DL_LINKMAP) != 0 && owner == own &&
        dladdr1(*kernel, &found, &symbol, RTLD_DL_SYMENT) != 0 &&
        (symbol == nullptr || ELF64_ST_TYPE(static_cast<Elf64_Sym*>(symbol)->st_info) == STT_FUNC);
    if (!is_kernel) fail_value("it exports no function of that name.");
  });
}

int call_kernel(void* /*queue*/, void* /*module*/, void* kernel, const TileLaunch* launch) {
  return guard_table([&] { reinterpret_cast<void (*)(einfold_tile)>(kernel)(launch->tile); });
}

}  // namespace

const einfold_module_table module_table{load_library, [](void* module) { dlclose(module); },
                                        find_in_library, call_kernel};

}  // namespace einfold::cpu
