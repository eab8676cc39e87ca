#include "array/user/module.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "array/user/build.h"
#include "base/errors.h"

namespace einfold::kernels {

struct Module::State {
  struct Load {
    DeviceId device;
    const Build* build;
    Handle handle;
  };

  std::vector<Build> builds;
  std::mutex mutex;
  std::deque<Load> loads;

  const Load& load_on(const Device& device) {
    const std::scoped_lock lock(mutex);
    const DeviceId id = device.id();
    const auto found = std::ranges::find(loads, id, &Load::device);
    if (found != loads.end()) return *found;
    const einfold_module_table& table = *device.table().modules;
    std::string reasons;
    for (const Build& build : builds) {
      void* handle = nullptr;
      if (build.suits(id.place) && table.load(id.ordinal, &build.image, &handle) == 0) {
        return loads.emplace_back(Load{id, &build, {handle, table.unload}});
      }
      reasons += concat("\n  ", build.title, ": ",
                        build.suits(id.place) ? device.table().last_error()
                                              : "it is not for this kind of device.");
    }
    if (std::ranges::none_of(builds, [&](const Build& build) { return build.suits(id.place); })) {
      reasons +=
          concat("\n  Add a build by `", command_for(id.place), "`, or use other --devices.");
    }
    fail_setup(id.name(), " cannot load the module.", reasons);
  }
};

Module::Module(const std::vector<std::string>& paths) : state_(std::make_shared<State>()) {
  if (paths.empty()) fail_value("a module needs at least one file.");
  for (const std::string& path : paths) state_->builds.push_back(read_build(path));
}

std::vector<std::string> Module::devices() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<std::string> names;
  for (const State::Load& load : state_->loads) names.push_back(load.device.name());
  return names;
}

LoadedKernel::LoadedKernel(const Module& module, const std::string& name, DeviceId device)
    : device_(device), action_("run the kernel " + name) {
  const Module::State::Load& load = module.state_->load_on(device_);
  module_ = load.handle.get();
  if (name.find('\0') != std::string::npos) fail_value("a kernel's name has a null character.");
  if (device_.table().modules->find(module_, name.c_str(), &kernel_) == 0) return;
  fail_value("'", name, "' is not a kernel of ", load.build->title, ": ",
             device_.table().last_error(), "\n  Define it with EINFOLD_KERNEL of einfold/tile.h.");
}

void LoadedKernel::launch(const Queue& queue, const TileLaunch& launch) const {
  device_.check(device_.table().modules->launch(queue.handle(), module_, kernel_, &launch),
                action_);
}

}  // namespace einfold::kernels
