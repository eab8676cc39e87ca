// Which GPUs this machine has, whether or not a plug-in can drive them, and which of them work.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "device/device.h"

namespace einfold {

// What shows that there is a GPU of this kind, such as "/dev/nvidia0". It is empty if nothing does,
// or if a variable hides them all on purpose. Tests give another `root` for /dev and /sys.
std::string sign_of_gpu(Place place, const std::filesystem::path& root = "/");

// Why a GPU that its plug-in counts cannot run our kernels now, or empty. It starts the device.
std::string obstacle_to(DeviceId gpu);

// For --devices auto: warns if the machine shows signs of a GPU, though no plug-in counts one.
void warn_if_a_gpu_is_idle();

// For --devices auto: the devices that work, or else the CPU. Each that fails gets a warning.
std::vector<DeviceId> usable_or_cpu(std::vector<DeviceId> devices);

}  // namespace einfold
