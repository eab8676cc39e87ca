#include "device/presence.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include "base/log.h"
#include "base/probe_table.h"
#include "device/plugins.h"

namespace einfold {
namespace {

namespace fs = std::filesystem;

bool hides_all_gpus(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return false;
  // Ordinals begin with a digit, and identities with one of these. Slurm writes "NoDevFiles".
  const std::string_view list = trim(text);
  const bool names_one = !list.empty() && (std::isdigit(static_cast<unsigned char>(list[0])) != 0 ||
                                           list.starts_with("GPU-") || list.starts_with("MIG-"));
  return !names_one;
}

template <class Test>
fs::path first_entry(const fs::path& folder, const Test& passes) {
  std::error_code error;
  for (fs::directory_iterator at(folder, error); at != fs::directory_iterator();
       at.increment(error)) {
    if (passes(at->path())) return at->path();
  }
  return {};
}

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::string sign_of_nvidia(const fs::path& root) {
  const fs::path node = first_entry(root / "dev", [](const fs::path& path) {
    const std::string name = path.filename();
    return name.starts_with("nvidia") && std::isdigit(static_cast<unsigned char>(name[6])) != 0;
  });
  if (!node.empty()) return "/dev" / node.filename();
  // Without a driver there are no such files. Class 3 is that of displays and 3D controllers.
  const fs::path card = first_entry(root / "sys/bus/pci/devices", [](const fs::path& path) {
    return first_word_of(path / "vendor") == "0x10de" &&
           first_word_of(path / "class").starts_with("0x03");
  });
  return card.empty() ? "" : concat("PCI device ", card.filename().string());
}

// Testing a GPU costs as much as a small job, so one that has passed is not tested again.
std::string obstacle_unless_trusted(DeviceId device) {
  thread_local std::vector<DeviceId> trusted;
  if (device.is_cpu() || std::ranges::count(trusted, device) > 0) return "";
  std::string obstacle = obstacle_to(device);
  if (obstacle.empty()) trusted.push_back(device);
  return obstacle;
}

}  // namespace

std::string sign_of_gpu(Place place, const fs::path& root) {
  if (hides_all_gpus("CUDA_VISIBLE_DEVICES")) return "";  // AMD's runtime heeds it too
  if (place == Place::cuda) return sign_of_nvidia(root);
  if (place != Place::hip || hides_all_gpus("HIP_VISIBLE_DEVICES") ||
      hides_all_gpus("ROCR_VISIBLE_DEVICES")) {
    return "";
  }
  std::error_code error;
  return fs::exists(root / "dev/kfd", error) ? "/dev/kfd" : "";
}

std::string obstacle_to(DeviceId gpu) {
  const einfold_device_table& table = device_table(gpu.place);
  einfold_device_info info{};
  CodeFacts code;
  if (const int status = table.describe(gpu.ordinal, &info); status != 0) {
    return concat(table.last_error(), status == EINFOLD_DEVICE_OUT_OF_MEMORY
                                          ? " End the other processes that hold its memory."
                                          : "");
  }
  if (table.probe == nullptr || table.probe->describe_code(gpu.ordinal, &code) == 0) return "";
  return table.last_error();
}

void warn_if_a_gpu_is_idle() {
  static const std::array signs{std::pair(Place::cuda, sign_of_gpu(Place::cuda)),
                                std::pair(Place::hip, sign_of_gpu(Place::hip))};
  for (const auto& [place, sign] : signs) {
    if (sign.empty()) continue;
    const DeviceCensus census = count_devices(place);
    if (census.count > 0) continue;
    warn(concat("this machine has a GPU (", sign, "), but the CPU does the work, since ",
                backend_name(place), " is not usable: ", census.reason,
                "\n  Run einfold doctor for more, or choose the CPU with --devices cpu."));
    return;
  }
}

std::vector<DeviceId> usable_or_cpu(std::vector<DeviceId> devices) {
  std::vector<std::pair<DeviceId, std::string>> left_out;
  std::erase_if(devices, [&](DeviceId device) {
    std::string obstacle = obstacle_unless_trusted(device);
    if (obstacle.empty()) return false;
    left_out.emplace_back(device, std::move(obstacle));
    return true;
  });
  for (const auto& [gpu, obstacle] : left_out) {
    warn(concat(devices.empty() ? "the CPU does" : "the other GPUs do", " the work, since ",
                gpu.name(), " is not usable: ", obstacle,
                "\n  Run einfold doctor for more, or choose the devices with --devices."));
  }
  if (devices.empty()) devices.emplace_back();
  return devices;
}

}  // namespace einfold
