#include "array/context.h"

#include <algorithm>
#include <cstdlib>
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

// One operation on this many takes about as long as to set up a pass. Measured on Ice Lake.
constexpr Index most_positions_at_once = Index{1} << 15;

// Work at once stores its temporaries, so each must be a small part of the budget.
constexpr Index working_bytes_per_position = 256;

thread_local const Scope* current_scope = nullptr;

std::atomic<Index> forgotten_contexts{0};

// A thread's latest context without ranks, and all that it depends on.
struct RecentContext {
  std::weak_ptr<const Scope::State> keeps_address;
  const Scope::State* state = nullptr;
  std::string config;
  Index forgotten = -1;
  std::shared_ptr<const Context> context;
};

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
  context.is_plain = group == nullptr && settings.report_path.empty() &&
                     settings.trace_path.empty() && settings.checkpoint.empty() &&
                     !settings.slices && !settings.strip_exponent && settings.forecast_ranks == 0;
  if (context.is_plain && machine.is_cpu()) {
    context.most_at_once =
        std::min(most_positions_at_once, context.host.working / working_bytes_per_position);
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

std::shared_ptr<const Context> context_for(const Options& options) {
  const std::shared_ptr<const Settings> settings = resolve_settings(options);
  const std::string& key = settings->key;
  auto& [mutex, by_key, accounts] = contexts();
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = by_key.find(key); found != by_key.end()) return found->second;
  }
  announce_waiting();
  auto context = std::make_shared<const Context>(make_context(options));
  const std::scoped_lock lock(mutex);
  if (by_key.size() >= most_contexts)
    forgotten_contexts += static_cast<Index>(std::erase_if(by_key, is_local));
  return by_key.try_emplace(key, std::move(context)).first->second;
}

}  // namespace

void Context::together(const std::function<void()>& work) const {
  group ? group->together(work) : work();
}

Scope::Scope(Options options, std::function<bool()> should_stop)
    : Scope(std::make_shared<const State>(State{std::move(options), std::move(should_stop)})) {}

Scope::Scope(std::shared_ptr<const State> state)
    : state_(std::move(state)), outer_(std::exchange(current_scope, this)) {}

Scope::~Scope() { current_scope = outer_; }

std::shared_ptr<const Context> current_context() {
  static const auto defaults = std::make_shared<const Scope::State>();
  thread_local RecentContext recent;
  const auto& state = current_scope != nullptr ? current_scope->state() : defaults;
  const char* variable = std::getenv("EINFOLD_CONFIG");
  const std::string_view config = variable == nullptr ? "" : variable;
  const Index forgotten = forgotten_contexts;
  if (recent.state == state.get() && recent.forgotten == forgotten && recent.config == config)
    return recent.context;
  std::string kept_config(config);
  std::shared_ptr<const Context> context = context_for(state->options);
  if (!context->group) recent = {state, state.get(), std::move(kept_config), forgotten, context};
  return context;
}

void announce_waiting() {
  if (current_scope != nullptr && current_scope->state()->before_waiting)
    current_scope->state()->before_waiting();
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
  ++forgotten_contexts;
}

}  // namespace einfold::arrays
