#include "array/backlog.h"

#include <algorithm>
#include <condition_variable>
#include <ranges>
#include <thread>

#include "array/at_once.h"
#include "array/evaluate.h"
#include "array/placement.h"
#include "array/runner.h"
#include "array/shards.h"
#include "base/errors.h"
#include "base/fork_safe_mutex.h"
#include "runtime/option_rules.h"
#include "runtime/progress.h"

namespace einfold::arrays {
namespace {

// Once a thread has most_waiting_steps, its older steps run. The latest steps_left_waiting stay,
// since they may belong to an unfinished expression.
constexpr int most_waiting_steps = 256;
constexpr int steps_left_waiting = 112;

// make_room() runs steps once they have this many reads of large arrays that the caller dropped.
constexpr int most_abandoned_reads = 4;
constexpr Index least_abandoned_bytes = MiB;

void drop_lost_claims();

struct Backlog {
  struct Held {
    const Claim* claim;
    std::thread::id thread;
    std::vector<Use> uses;
  };

  ForkSafeMutex mutex{drop_lost_claims};
  std::vector<Step> steps;
  std::vector<Held> claims;
  std::condition_variable* released = new std::condition_variable;
};

constexpr auto backlog = process_wide<Backlog>;

// A forked child has none of its parent's other threads.
void drop_lost_claims() {
  Backlog& list = backlog();
  std::erase_if(list.claims, [](const Backlog::Held& held) {
    if (held.thread == std::this_thread::get_id()) return false;
    for (const Use& use : held.uses) {
      const std::shared_ptr<ArrayData> base = use.is_written ? use.base.lock() : nullptr;
      if (!base) continue;
      base->failure =
          std::make_exception_ptr(Error(EINFOLD_ERROR_VALUE,
                                        "another thread was computing this array when the process "
                                        "forked. Compute it again, or before the fork."));
    }
    return true;
  });
  list.released = new std::condition_variable;
}

thread_local const std::shared_ptr<const void> thread_token = std::make_shared<char>();
thread_local bool is_running = false;

// Marks the thread while a kernel or a signal handler could run in the middle of its work.
struct Running {
  Running() { is_running = true; }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { is_running = false; }
};

std::unique_lock<std::mutex> lock_backlog() {
  if (is_running)
    fail_value("arrays cannot be used from a signal handler or a kernel while work on them runs.");
  return std::unique_lock<std::mutex>(backlog().mutex);
}

// Every thread owns the steps of a thread that has ended.
bool is_own(const Step& step) {
  const auto& token = thread_token;
  return step.thread.expired() ||
         !(step.thread.owner_before(token) || token.owner_before(step.thread));
}

// A read of a base with no storage counts as a write, since the reader will allocate the storage.
void add_use(std::vector<Use>& uses, const View& view, bool is_written) {
  if (view.base) uses.push_back({view.base, view.base.get(), is_written || !view.base->has_home});
}

void add_uses(std::vector<Use>& uses, const Step& step) {
  add_use(uses, step.out, true);
  for (const View& input : step.inputs) add_use(uses, input, false);
}

std::vector<Use> uses_of(std::span<const Window> windows) {
  std::vector<Use> uses;
  for (const Window& window : windows) add_use(uses, window.view, window.is_written);
  return uses;
}

bool conflict(std::span<const Use> first, std::span<const Use> second) {
  return std::ranges::any_of(first, [&](const Use& one) {
    return std::ranges::any_of(second, [&](const Use& other) {
      return one.address == other.address && (one.is_written || other.is_written);
    });
  });
}

// For each step, whether to run it now. Returns nothing if another thread's claim is in the way.
std::optional<std::vector<bool>> select_steps(std::vector<Use> needed, Claim::Steps which) {
  const std::vector<Step>& steps = backlog().steps;
  std::vector<Use> blocked;
  for (const Backlog::Held& held : backlog().claims) {
    if (held.thread != std::this_thread::get_id())
      blocked.insert(blocked.end(), held.uses.begin(), held.uses.end());
  }
  if (blocked.empty() && std::ranges::all_of(steps, is_own)) return std::vector(steps.size(), true);
  if (conflict(needed, blocked) || (which == Claim::Steps::all && !blocked.empty())) return {};

  std::vector<std::vector<Use>> uses(steps.size());
  std::vector<bool> is_blocked(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    add_uses(uses[i], steps[i]);
    is_blocked[i] = conflict(uses[i], blocked);
    if (is_blocked[i]) blocked.insert(blocked.end(), uses[i].begin(), uses[i].end());
  }
  std::vector<bool> selected(steps.size());
  for (size_t i = steps.size(); i-- > 0;) {
    const bool is_asked_for = which == Claim::Steps::all ||
                              (is_own(steps[i]) && (which == Claim::Steps::own || !is_blocked[i]));
    if (!is_asked_for && !conflict(uses[i], needed)) continue;
    if (is_blocked[i]) return {};
    selected[i] = true;
    needed.insert(needed.end(), uses[i].begin(), uses[i].end());
  }
  return selected;
}

// Removes the selected steps, and sets is_held on bases that an Array or a remaining step uses.
std::vector<Step> take_steps(const std::vector<bool>& selected) {
  std::vector<Step> taken;
  std::vector<Step> left;
  taken.reserve(selected.size());
  left.reserve(std::ranges::count(selected, false));
  std::vector<Step>& steps = backlog().steps;
  for (size_t i = 0; i < steps.size(); ++i)
    (selected[i] ? taken : left).push_back(std::move(steps[i]));
  steps.clear();
  std::ranges::move(left, std::back_inserter(steps));
  for (const Step& step : taken)
    for_each_base(step, [](ArrayData& base) { base.is_held = base.holders > 0; });
  for (const Step& step : steps) for_each_base(step, [](ArrayData& base) { base.is_held = true; });
  return taken;
}

// Steps can go back at the front: any earlier step that conflicts was taken along with them.
void put_back(std::vector<Step>& steps) {
  const std::scoped_lock lock(backlog().mutex);
  std::vector<Step>& list = backlog().steps;
  list.insert(list.begin(), std::make_move_iterator(steps.begin()),
              std::make_move_iterator(steps.end()));
}

bool touches_shared(const Step& step) {
  bool is_shared = false;
  for_each_base(step, [&](const ArrayData& base) { is_shared = is_shared || base.is_shared; });
  return is_shared;
}

bool ran_at_once(const Step& step) {
  std::array<const View*, most_arity> inputs{};
  if (step.reduces() || step.product) return false;
  std::ranges::transform(step.inputs, inputs.begin(), [](const View& view) { return &view; });
  return try_at_once({step.function, step.dtype, std::span(inputs).first(step.inputs.size()),
                      step.out.shape, step.out},
                     *step.context);
}

// A base that no Array holds may be one that another thread is filling, with no claim on it.
bool evict_a_borrower(const Context& context) {
  for (const std::shared_ptr<ArrayData>& base : borrowers()) {
    if (base->holders == 0) continue;
    const Claim is_alone({{base, base.get(), true}}, Claim::Steps::own_if_free);
    if (!base->borrows || base->is_shared) continue;
    const DType word = base->bytes % size_of(DType::uint64) == 0 ? DType::uint64 : DType::uint8;
    return relocate(base, word, Homes::no_gpu, context);
  }
  return false;
}

}  // namespace

// Delegating to Claim() makes the destructor run even if this constructor throws.
Claim::Claim(std::vector<Use> uses, Steps steps, int left_waiting) : Claim() {
  announce_waiting();
  Backlog& list = backlog();
  std::unique_lock lock = lock_backlog();
  std::optional<std::vector<bool>> selected;
  while (!(selected = select_steps(uses, steps))) {
    list.released->wait_for(lock, Progress::period);
    lock.unlock();
    check_stop(current_should_stop());
    lock.lock();
  }
  for (size_t i = 0; i < list.steps.size(); ++i) {
    if ((*selected)[i]) add_uses(uses, list.steps[i]);
  }
  list.claims.push_back({this, std::this_thread::get_id(), std::move(uses)});
  std::vector<Step> taken = take_steps(*selected);
  lock.unlock();
  if (taken.empty()) return;
  try {
    const Running running;
    run_steps(taken, left_waiting);
  } catch (...) {
    put_back(taken);
    throw;
  }
  put_back(taken);
}

Claim::Claim(std::span<const Window> windows, const Context& context)
    : Claim(uses_of(windows), Steps::own_if_free) {
  for (const Window& window : windows) {
    if (!window.view.base) continue;
    check_ranks(window.view, context);
    place(*window.view.base, context);
    if (window.is_written && window.view.base->is_loaded)
      relocate(window.view.base, real_type_of(window.view.dtype), Homes::any, context);
  }
  // The steps have run, so narrow the claim to the windows and wake the waiting threads.
  std::vector<Use> uses = uses_of(windows);
  const std::scoped_lock lock(backlog().mutex);
  std::ranges::find(backlog().claims, this, &Backlog::Held::claim)->uses.swap(uses);
  backlog().released->notify_all();
}

Claim::~Claim() {
  const std::scoped_lock lock(backlog().mutex);
  std::erase_if(backlog().claims, [&](const Backlog::Held& held) { return held.claim == this; });
  backlog().released->notify_all();
}

std::unique_lock<std::mutex> lock_if_settled(std::span<const View* const> read,
                                             const ArrayData* written) {
  std::unique_lock lock = lock_backlog();
  const auto conflicts = [&](const ArrayData* base, bool is_written) {
    const auto is_it = [&](const View* view) { return view->base.get() == base; };
    return base != nullptr && (base == written || (is_written && std::ranges::any_of(read, is_it)));
  };
  for (const Step& step : std::views::reverse(backlog().steps)) {
    if (conflicts(step.out.base.get(), true)) return {};
    for (const View& input : step.inputs) {
      if (conflicts(input.base.get(), false)) return {};
    }
  }
  for (const Backlog::Held& held : backlog().claims) {
    for (const Use& use : held.uses) {
      if (conflicts(use.address, use.is_written)) return {};
    }
  }
  return lock;
}

void submit(Step step) {
  if (step.out.size() == 0) return;
  const std::shared_ptr<const Context> context = step.context;
  check_options(context->settings,
                step.function == &copy_function ? Engine::array_copy : Engine::array_formula);
  check_ranks(step.out, *context);
  for (const View& input : step.inputs) check_ranks(input, *context);
  if (step.out.base->is_loaded) const Claim moves_it({{step.out, false, true}}, *context);
  const bool is_urgent = touches_shared(step);
  const std::shared_ptr<ArrayData> written = step.out.base;
  step.thread = thread_token;

  std::optional<Step> copy;
  const auto crosses = [&](const View& input) {
    return step.out.may_overlap(input) && !step.out.is_aligned_with(input);
  };
  if (std::ranges::any_of(step.inputs, crosses)) {
    const View temporary = new_view(step.out.shape, step.out.dtype);
    copy = {
        context, &copy_function, temporary.dtype, {temporary}, std::exchange(step.out, temporary)};
    copy->thread = thread_token;
  }

  if (ran_at_once(step)) {
    if (copy) submit(std::move(*copy));
    return;
  }

  std::unique_lock lock = lock_backlog();
  std::vector<Step>& steps = backlog().steps;
  steps.push_back(std::move(step));
  if (copy) steps.push_back(std::move(*copy));
  const bool is_full = count_of(steps) >= most_waiting_steps &&
                       std::ranges::count_if(steps, is_own) >= most_waiting_steps;
  // Small steps wait only for earlier ones. If some were left, all that follow would wait too.
  const auto is_small = [&](const Step& each) { return each.out.size() <= context->most_at_once; };
  const bool runs_all = is_urgent || (is_full && std::all_of(steps.end() - steps_left_waiting,
                                                             steps.end(), is_small));
  lock.unlock();
  if (!is_urgent && !is_full) return;
  const Claim claim({}, Claim::Steps::own, runs_all ? 0 : steps_left_waiting);
  if (!is_urgent) return;
  await_default_queues();
  if (written->failure) std::rethrow_exception(written->failure);
}

void synchronize() {
  const Claim claim({}, Claim::Steps::all);
  await_default_queues();
}

// With ranks, every large input counts as dropped: `holders` may differ, and ranks must agree.
void make_room() {
  int abandoned = 0;
  std::unique_lock lock = lock_backlog();
  for (const Step& step : backlog().steps) {
    for (const View& input : step.inputs) {
      const ArrayData* read = input.base.get();
      if (read != nullptr && (read->holders == 0 || step.context->group) && read->has_home &&
          read->bytes >= least_abandoned_bytes && is_own(step))
        ++abandoned;
    }
  }
  lock.unlock();
  if (abandoned >= most_abandoned_reads) const Claim claim({}, Claim::Steps::own_if_free);
}

void with_working_share(const Context& context, const std::function<void()>& work) {
  while (true) {
    try {
      return work();
    } catch (const Shortage& shortage) {
      if (shortage.tier != Tier::device || context.group || !evict_a_borrower(context)) throw;
    }
  }
}

void run_now(const Pass& pass) {
  const std::shared_ptr<const Context> context = current_context();
  check_options(context->settings, Engine::array_formula);
  with_working_share(*context, [&] {
    const Claim claim(pass.windows, *context);
    const Running running;
    stream_on_ranks(pass, *context);
    await_default_queues();
  });
}

}  // namespace einfold::arrays
