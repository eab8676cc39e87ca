// Users' kernels on the simulated GPUs. A module is a shared library, tied to one device.
#pragma once

#include "device/cpu/modules.h"
#include "sim/simulator.h"

namespace einfold::sim {

class Module {
 public:
  Module(int device, const ModuleImage& image);

  int device() const { return device_; }
  void* library() const { return library_.get(); }

  // Checks the tile and its halo against the device's memory, and returns the work for its queue.
  std::function<void()> work(Simulator& simulator, void* kernel, const TileLaunch& launch) const;

 private:
  int device_;
  std::shared_ptr<void> library_;
};

}  // namespace einfold::sim
