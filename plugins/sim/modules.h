// Users' kernels on the simulated GPUs: those of a shared library, tied to the device that loaded
// it.
#pragma once

#include "device/cpu/modules.h"
#include "sim/simulator.h"

namespace einfold::sim {

class Module {
 public:
  Module(int device, const ModuleImage& image);

  int device() const { return device_; }
  void* library() const { return library_.get(); }

  // With the tile and its halo checked against the device's memory.
  std::function<void()> work(Simulator& simulator, void* kernel, const TileLaunch& launch) const;

 private:
  int device_;
  std::shared_ptr<void> library_;
};

}  // namespace einfold::sim
