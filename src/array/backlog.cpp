#include "array/backlog.h"

#include <algorithm>

#include "array/evaluate.h"
#include "array/grouping.h"
#include "array/shards.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

// At the first count the older steps are run. The latest stay, as part of an unfinished expression.
constexpr int most_waiting_steps = 256;
constexpr int steps_left_waiting = 112;

// Arrays that the caller has dropped, and that only the backlog keeps in memory.
constexpr int most_abandoned_reads = 4;
constexpr Index least_abandoned_bytes = MiB;

struct Backlog {
  std::recursive_mutex mutex;
  std::vector<Step> steps;
  bool is_running = false;
};

Backlog& backlog() {
  static auto* const instance = new Backlog;
  return *instance;
}

class Running {
 public:
  Running() { backlog().is_running = true; }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { backlog().is_running = false; }
};

// Runs the groups of the backlog from its start, and removes those that are done.
class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() { steps_.erase(steps_.begin(), steps_.begin() + done_); }

  void run(int left_waiting) {
    for (const int end : group_steps(steps_)) {
      if (count_of(steps_) - done_ <= left_waiting) return;
      run_until(end);
    }
  }

 private:
  void run_until(int end) {
    const std::span<Step> steps = std::span(steps_).subspan(done_, end - done_);
    if (!attempt(steps, end)) {
      if (steps.size() == 1) fail_internal("one operation does not fit a kernel");
      run_until(done_ + (count_of(steps) / 2));
      return run_until(end);
    }
    for (Step& step : steps) step = {};  // its temporaries are free for the next group
    done_ = end;
  }

  bool attempt(std::span<Step> steps, int end) {
    const std::shared_ptr<const Context> context = steps[0].context;
    const auto is_wanted = [&](const ArrayData& store) { return is_read_from(store, end); };
    const auto has_no_values = [](const Step& step) { return step.out.store->failure != nullptr; };
    std::vector<Step> sound;
    for (const Step& step : steps) find_homes(step, is_wanted(*step.out.store), *context);
    if (std::ranges::any_of(steps, has_no_values)) {
      for (size_t i = 0; i < steps.size(); ++i) {
        for (const Step& step : steps) find_homes(step, false, *context);
      }
      std::ranges::remove_copy_if(steps, std::back_inserter(sound), has_no_values);
      if (sound.empty()) return true;
    }
    Fusion fusion = fuse(sound.empty() ? steps : sound, is_wanted);
    const bool may_repeat = std::ranges::none_of(
        fusion.windows, [](const Window& window) { return window.is_read && window.is_written; });
    try {
      for (const Window& window : fusion.windows) {
        if (window.view.store) place(*window.view.store, *context);
      }
      return evaluate(std::move(fusion), *context);
    } catch (const Error& error) {
      const bool is_interrupted = error.status() == EINFOLD_ERROR_INTERRUPTED;
      const bool lacks_memory = error.status() == EINFOLD_ERROR_BUDGET;
      if (may_repeat && !lacks_memory &&
          (is_interrupted || !std::exchange(steps[0].has_failed, true)))
        throw;
      const std::exception_ptr failure = is_interrupted ? half_written() : std::current_exception();
      for (const Step& step : steps) step.out.store->failure = failure;
      if (lacks_memory) return true;
      done_ = end;
      throw;
    }
  }

  static std::exception_ptr half_written() {
    return std::make_exception_ptr(
        Error(EINFOLD_ERROR_VALUE,
              "this array was being updated when the work was interrupted, and is "
              "partly old and partly new. Compute it again."));
  }

  // A failure passes from a step's inputs to its result.
  static void find_homes(const Step& step, bool is_wanted, const Context& context) {
    try {
      for (const View& input : step.inputs) {
        if (input.store && (input.store->has_home() || input.store->failure))
          place(*input.store, context);
      }
      if (is_wanted) place(*step.out.store, context);
    } catch (const Error&) {
      step.out.store->failure = std::current_exception();
    }
  }

  Running running_;
  std::vector<Step>& steps_ = backlog().steps;
  int done_ = 0;
};

bool touches_shared(const Step& step) {
  const auto is_shared = [](const View& view) { return view.store && view.store->is_shared; };
  return is_shared(step.out) || std::ranges::any_of(step.inputs, is_shared);
}

}  // namespace

Turn::Turn() : lock_(backlog().mutex) {
  if (backlog().is_running) {
    fail_value("arrays cannot be used from a signal handler or a kernel while work on them runs.");
  }
}

void submit(Step step) {
  if (step.out.size() == 0) return;
  const Turn turn;
  const std::shared_ptr<const Context> context = step.context;
  check_ranks(step.out, *context);
  for (const View& input : step.inputs) check_ranks(input, *context);
  if (step.out.store->loaded_at) settle(turn, step.out, true, *context);
  const bool is_urgent = touches_shared(step);
  const std::shared_ptr<ArrayData> written = step.out.store;
  std::vector<Step>& steps = backlog().steps;
  const auto crosses = [&](const View& input) {
    return step.out.may_overlap(input) && !step.out.is_aligned_with(input);
  };
  if (std::ranges::any_of(step.inputs, crosses)) {
    const View temporary = new_view(step.out.shape, step.out.dtype);
    Step copy{
        context, &copy_function, temporary.dtype, {temporary}, std::exchange(step.out, temporary)};
    steps.push_back(std::exchange(step, std::move(copy)));
  }
  steps.push_back(std::move(step));
  if (is_urgent) {
    run_backlog(turn);
    await_resident_queues();
    if (written->failure) std::rethrow_exception(written->failure);
  } else if (count_of(steps) >= most_waiting_steps) {
    Runner().run(steps_left_waiting);
  }
}

void run_backlog(const Turn& /*turn*/) {
  if (!backlog().steps.empty()) Runner().run(0);
}

void settle(const Turn& turn, const View& view, bool is_written, const Context& context) {
  run_backlog(turn);
  if (!view.store) return;
  check_ranks(view, context);
  place(*view.store, context);
  if (is_written && view.store->loaded_at)
    relocate(view.store, real_type(view.dtype), Homes::any, context);
}

// Ranks must decide alike, so they do not ask who else holds an array.
void make_room(const Turn& turn) {
  int abandoned = 0;
  for (const Step& step : backlog().steps) {
    for (const View& input : step.inputs) {
      const ArrayData* read = input.store.get();
      if (read != nullptr && (read->holders == 0 || step.context->group) && read->has_home() &&
          read->bytes >= least_abandoned_bytes)
        ++abandoned;
    }
  }
  if (abandoned >= most_abandoned_reads) run_backlog(turn);
}

void run_now(const Pass& pass) {
  const std::shared_ptr<const Context> context = current_context();
  const Turn turn;
  for (const Window& window : pass.windows) settle(turn, window.view, window.is_written, *context);
  const Running running;
  stream_on_ranks(pass, *context);
  await_resident_queues();
}

}  // namespace einfold::arrays
