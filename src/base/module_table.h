// Users' compiled kernels, as they cross a device table. A module belongs to one device.
#pragma once

#include <string>

#include "einfold/plugin.h"
#include "einfold/tile.h"

namespace einfold {

// A file of compiled kernels. The CPU and the simulated GPUs load `path`, and real GPUs `bytes`.
struct ModuleImage {
  std::string path;
  std::string bytes;
};

struct TileLaunch {
  einfold_tile tile;
  int blocks, threads, shared_bytes;  // for a GPU
};

}  // namespace einfold

// NOLINTNEXTLINE(readability-identifier-naming)
struct einfold_module_table {
  int (*load)(int ordinal, const einfold::ModuleImage* image, void** module);
  void (*unload)(void* module);  // once its kernels are done

  // The kernel lasts as long as the module.
  int (*find)(void* module, const char* name, void** kernel);
  int (*launch)(void* queue, void* module, void* kernel, const einfold::TileLaunch* launch);
};
