// A kernel of a user's module, as one device has loaded it.
#pragma once

#include "base/module_table.h"
#include "device/device.h"
#include "einfold/kernels.hpp"

namespace einfold::kernels {

// The Module must outlive the LoadedKernel.
class LoadedKernel {
 public:
  // Loads the module once per device. Throws if no build suits the device, or `name` is missing.
  LoadedKernel(const Module& module, const std::string& name, DeviceId device);

  void launch(const Queue& queue, const TileLaunch& launch) const;

 private:
  Device device_;
  std::string action_;
  void* module_ = nullptr;
  void* kernel_ = nullptr;
};

}  // namespace einfold::kernels
