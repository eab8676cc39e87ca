#include "array/context.h"

#include <algorithm>
#include <map>

#include "base/fork_safe_mutex.h"
#include "machine/discover.h"
#include "machine/node_share.h"
#include "ranks/join.h"
#include "ranks/launcher.h"
#include "runtime/redistributor.h"

namespace einfold::arrays {
namespace {

constexpr size_t most_contexts = 64;
constexpr Index ample_working_bytes = 32 * MiB;

thread_local const Scope* current_scope = nullptr;

struct Contexts {
  ForkSafeMutex mutex;
  std::map<std::string, std::shared_ptr<const Context>> by_key;

  // All arrays that were made under one budget for one memory count against it together.
  struct Account {
    DeviceId device;
    Index budget;
    std::shared_ptr<std::atomic<Index>> reserved;
  };
  std::vector<Account> accounts;
};

constexpr auto contexts = process_wide<Contexts>;

// Only local contexts may be evicted: rebuilding a context with ranks is collective.
bool is_local(const std::pair<const std::string, std::shared_ptr<const Context>>& entry) {
  return !entry.second->group;
}

Index working_share_of(Index budget) {
  return std::max(std::min(budget / 2, std::max(budget / 8, ample_working_bytes)),
                  std::min(budget, least_tiled_bytes));
}

// Default budgets differ only by what was free at the time, so they share one account.
Share divide(DeviceId device, Index budget, const std::optional<MemoryAmount>& given) {
  const Index working = working_share_of(budget);
  Share share{device, budget - working, working};
  const Index key = given ? given->bytes : 0;
  const std::scoped_lock lock(contexts().mutex);
  auto& accounts = contexts().accounts;
  std::erase_if(accounts, [](const auto& account) { return account.reserved.use_count() == 1; });
  const auto found = std::ranges::find_if(accounts, [&](const auto& account) {
    return account.device == device && account.budget == key;
  });
  share.reserved = (found != accounts.end()
                        ? *found
                        : accounts.emplace_back(Contexts::Account{device, key, share.reserved}))
                       .reserved;
  return share;
}

// Existing arrays count as free memory, since the budget covers them too.
Index cached_or_in_arrays(DeviceId device) {
  Index bytes = cached_bytes(device);
  const std::scoped_lock lock(contexts().mutex);
  for (const auto& account : contexts().accounts)
    bytes += account.device == device ? account.reserved->load() : 0;
  return bytes;
}

Context local_context(const Settings& settings, const Demand& demand, Group* group) {
  Settings of_formulas = settings;
  of_formulas.checkpoint.clear();  // which only a product keeps
  Context context{settings, discover_machine(of_formulas, demand)};
  const Machine& machine = context.machine;
  Remainder left;
  context.host = divide({}, machine.host_budget, settings.host_memory);
  if (settings.host_memory) left.host = context.host.working;
  if (!machine.is_cpu()) {
    for (int i = 0; i < machine.device_count(); ++i) {
      const DeviceId gpu = machine.devices[i];
      if (std::ranges::count(context.gpus, gpu, &Share::device) > 0) continue;
      const std::vector<MemoryAmount>& listed = settings.device_memories;
      context.gpus.push_back(divide(gpu, machine.usable_device_bytes(i),
                                    listed.empty() ? settings.device_memory : listed[i]));
    }
    context.gpu_working = working_share_of(machine.usable_device_bytes());
    if (settings.device_memory) left.device = context.gpu_working;
    context.staging =
        staging_for(size_limit, staging_allowance(context.host.working, machine.device_count()),
                    machine.threads, machine.device_count());
  }
  context.nested = narrowed(settings.options, settings, left, group);
  context.local = resolve_settings(Options(settings.options).set("comm", "none"));
  return context;
}

// Under a launcher, arrays are shared by all ranks unless the options say otherwise.
Options with_default_ranks(Options options) {
  const bool is_set =
      options.values().contains("comm") || Options::configured().values().contains("comm");
  const std::optional<Launcher> launcher = is_set ? std::nullopt : find_launcher();
  if (launcher && launcher->size > 1) options.set("comm", "world");
  return options;
}

Context make_context(const Options& given) {
  const Demand demand{.cached_bytes = cached_or_in_arrays};
  const Settings settings = *resolve_settings(with_default_ranks(given));
  const std::shared_ptr<Group> group = join_group(settings.comm);
  if (group->size() == 1) return local_context(settings, demand, nullptr);

  std::optional<Context> context;
  group->together([&] {
    context = local_context(with_node_share(settings, *group, demand), demand, group.get());
    const DeviceId first = context->machine.devices.front();
    const Index room = std::min(context->first_share().working, context->host.working);
    const Index bytes = std::clamp(round_down(room / 32, 256), Index{256}, 4 * MiB);
    const auto spare_buffers = [&](Share& share) {
      share.resting = std::max<Index>(share.resting - (MessageBuffers::buffer_count * bytes), 0);
    };
    spare_buffers(context->host);
    std::ranges::for_each(context->gpus, spare_buffers);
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
  const std::shared_ptr<const Settings> settings = resolve_settings(options);
  const std::string& key = settings->key;
  auto& [mutex, by_key, accounts] = contexts();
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

void forget_contexts() {
  const std::scoped_lock lock(contexts().mutex);
  std::erase_if(contexts().by_key, is_local);
}

}  // namespace einfold::arrays
