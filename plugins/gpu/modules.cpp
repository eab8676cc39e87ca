#include "gpu/modules.h"

#include <memory>

#include "base/errors.h"
#include "gpu/entry.h"

namespace einfold::gpu {
namespace {

struct LoadedModule {
  int ordinal;
  void* handle;
};

const LoadedModule& module_of(void* handle) { return *static_cast<LoadedModule*>(handle); }

}  // namespace

const einfold_module_table module_table{
    .load =
        [](int ordinal, const ModuleImage* image, void** module) {
          return on_device(ordinal,
                           [&] { *module = new LoadedModule{ordinal, load_module(image->bytes)}; });
        },
    .unload =
        [](void* handle) {
          const std::unique_ptr<const LoadedModule> module(&module_of(handle));
          on_device(module->ordinal, [&] { unload_module(module->handle); });
        },
    .find =
        [](void* module, const char* name, void** kernel) {
          return on_device(module_of(module).ordinal,
                           [&] { *kernel = find_kernel(module_of(module).handle, name); });
        },
    .launch =
        [](void* handle, void* module, void* kernel, const TileLaunch* launch) {
          const Queue& queue = queue_of(handle);
          return on_device(queue.ordinal, [&] {
            if (module_of(module).ordinal != queue.ordinal) {
              fail_internal("a queue was given a module of another device");
            }
            launch_kernel(kernel, *launch, queue.stream);
          });
        },
};

}  // namespace einfold::gpu
