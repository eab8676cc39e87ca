#include "array/context.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "contract/schedule/allowance.h"
#include "machine/discover.h"
#include "machine/node_share.h"
#include "ranks/join.h"
#include "ranks/launcher.h"
#include "runtime/queues.h"
#include "runtime/redistributor.h"

namespace einfold::arrays {
namespace {

constexpr size_t most_contexts = 64;
constexpr Index ample_working_bytes = 32 * MiB;

thread_local const Scope* current_scope = nullptr;

struct Contexts {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const Context>> by_key;
};

Contexts& contexts() {
  static auto* const instance = new Contexts;
  return *instance;
}

// One rank cannot make the others again by itself.
bool is_local(const std::pair<const std::string, std::shared_ptr<const Context>>& entry) {
  return !entry.second->group;
}

// Default budgets differ only by what was free at the time, so they share one account.
Share divide(DeviceId device, Index budget, const std::optional<MemoryAmount>& given) {
  const Index working = std::max(std::min(budget / 2, std::max(budget / 8, ample_working_bytes)),
                                 std::min(budget, least_tiled_bytes));
  return {&account_for(device, given ? given->bytes : 0), budget - working, working};
}

Context local_context(const Options& options, const Settings& settings, const Demand& demand) {
  Context context{options, settings, discover_machine(settings, demand)};
  const Machine& machine = context.machine;
  context.host = divide({}, machine.host_budget, settings.host_memory);
  if (machine.is_cpu()) return context;
  context.device =
      divide(machine.devices.front(), machine.usable_device_bytes(), settings.device_memory);
  const Index each_way = std::clamp(context.host.working / machine.device_count(),
                                    least_staging_bytes, most_staging_bytes) /
                         2;
  const Index chunk = std::min(round_down(each_way / 2, 256), 2 * MiB);
  const Index threads = ceil_div(machine.threads, machine.device_count());
  context.staging = {chunk, static_cast<int>(std::min(threads, each_way / 2 / chunk))};
  return context;
}

// Under a launcher, arrays are shared by all ranks unless the options say otherwise.
Options with_default_ranks(Options options) {
  const char* flags = std::getenv("EINFOLD_CONFIG");
  const bool is_set =
      options.values().contains("comm") ||
      (flags != nullptr && std::string_view(flags).find("--comm") != std::string_view::npos);
  const std::optional<Launcher> launcher = is_set ? std::nullopt : find_launcher();
  if (launcher && launcher->size > 1) options.set("comm", "world");
  return options;
}

Context make_context(const Options& given) {
  const Options options = with_default_ranks(given);
  const Demand demand{.kept_bytes = [](DeviceId id) { return kept_bytes(id) + held_bytes(id); }};
  const Settings settings = resolve_settings(options);
  const std::shared_ptr<Group> group = join_group(settings.comm);
  if (group->size() == 1) return local_context(options, settings, demand);
  std::optional<Context> context;
  group->together([&] {
    context = local_context(options, with_node_share(settings, *group, demand), demand);
    const DeviceId first = context->machine.devices.front();
    const Index room = std::min(context->share_of(first).working, context->host.working);
    const Index bytes = std::clamp(round_down(room / 32, 256), Index{256}, 4 * MiB);
    for (Share* share : {&context->device, &context->host}) {
      share->arrays = std::max<Index>(share->arrays - (MessageBuffers::buffer_count * bytes), 0);
    }
    context->rank = group->rank();
    context->ranks = group->size();
    context->alone = std::make_shared<const Context>(*context);
    context->redistributor = std::make_shared<Redistributor>(
        *group, context->settings, bytes, first.is_cpu() ? std::nullopt : std::optional(first),
        context->machine.threads);
    context->group = group;
  });
  return std::move(*context);
}

}  // namespace

void Context::together(const std::function<void()>& work) const {
  group ? group->together(work) : work();
}

Scope::Scope(Options options, std::function<bool()> should_stop)
    : options_(std::move(options)),
      should_stop_(std::move(should_stop)),
      outer_(std::exchange(current_scope, this)) {}

Scope::~Scope() { current_scope = outer_; }

std::shared_ptr<const Context> current_context() {
  static const Options defaults;
  const Options& options = current_scope != nullptr ? current_scope->options() : defaults;
  thread_local std::string key;
  key.clear();
  append_settings_key(options, key);
  auto& [mutex, by_key] = contexts();
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
  }
  auto context = std::make_shared<const Context>(make_context(options));
  const std::scoped_lock lock(mutex);
  if (by_key.size() >= most_contexts) std::erase_if(by_key, is_local);
  return by_key.try_emplace(key, std::move(context)).first->second;
}

const std::function<bool()>& current_should_stop() {
  static const std::function<bool()> never;
  return current_scope != nullptr ? current_scope->should_stop() : never;
}

Index budget_for_working(Index bytes) {
  if (bytes <= least_tiled_bytes) return bytes;
  return std::min(bytes, size_limit / 8) * (bytes <= ample_working_bytes ? 2 : 8);
}

void release_array_memory() {
  release_kept_blocks();
  const std::scoped_lock lock(contexts().mutex);
  std::erase_if(contexts().by_key, is_local);
}

}  // namespace einfold::arrays
