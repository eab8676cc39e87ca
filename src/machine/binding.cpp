#include "machine/binding.h"

#include <dlfcn.h>

#include <functional>
#include <mutex>

#include "base/sizes.h"
#include "device/plugins.h"

namespace einfold {
namespace {

// Assigns each of `many` items to one of `few` targets, evenly, and to a near target if possible.
std::vector<int> match(int many, int few, const std::function<bool(int, int)>& is_near) {
  std::vector<int> chosen(many, -1);
  std::vector<int> loads(few);
  const auto assign = [&](int quota, bool only_near) {
    for (int item = 0; item < many; ++item) {
      if (chosen[item] >= 0) continue;
      for (int other = 0; other < few; ++other) {
        if (loads[other] >= quota || (only_near && !is_near(item, other))) continue;
        if (chosen[item] < 0 || loads[other] < loads[chosen[item]]) chosen[item] = other;
      }
      if (chosen[item] >= 0) ++loads[chosen[item]];
    }
  };
  for (const int quota : {many / few, (many / few) + 1}) {
    for (const bool only_near : {true, false}) assign(quota, only_near);
  }
  return chosen;
}

}  // namespace

std::vector<std::vector<int>> deal_gpus(const std::vector<std::vector<bool>>& near) {
  const int ranks = count_of(near);
  const int gpus = count_of(near.front());
  std::vector<std::vector<int>> dealt(ranks);
  if (gpus == 0) return dealt;
  if (ranks >= gpus) {
    const auto chosen = match(ranks, gpus, [&](int rank, int gpu) { return near[rank][gpu]; });
    for (int rank = 0; rank < ranks; ++rank) dealt[rank] = {chosen[rank]};
  } else {
    const auto chosen = match(gpus, ranks, [&](int gpu, int rank) { return near[rank][gpu]; });
    for (int gpu = 0; gpu < gpus; ++gpu) dealt[chosen[gpu]].push_back(gpu);
  }
  return dealt;
}

bool is_near_gpu(const char* bus_id) {
  static const auto ask = [] {
    void* plugin = dlopen(plugin_path("hwloc").c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "einfold_is_near");
    return reinterpret_cast<int (*)(const char*)>(entry);
  }();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return ask == nullptr || *bus_id == '\0' || ask(bus_id) != 0;
}

}  // namespace einfold
