// Users' kernels on a GPU. A module is loaded into one device's context, and runs only there.
#pragma once

#include "base/module_table.h"
#include "gpu/vendor.h"

namespace einfold::gpu {

extern const einfold_module_table module_table;

// By the vendor's own calls, on the current device. The folders nvidia/ and amd/ each define these.
void* load_module(const std::string& bytes);
void unload_module(void* module);
void* find_kernel(void* module, const char* name);
void launch_kernel(void* kernel, TileLaunch launch, cudaStream_t stream);

}  // namespace einfold::gpu
