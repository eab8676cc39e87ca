#include "array/runner.h"

#include <algorithm>
#include <utility>

#include "array/evaluate.h"
#include "array/grouping.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

class Runner {
 public:
  explicit Runner(std::vector<Step>& steps) : steps_(steps) {}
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
    for (Step& step : steps) step = {};  // frees the temporaries before the next group
    done_ = end;
  }

  bool attempt(std::span<Step> steps, int end) {
    const std::shared_ptr<const Context> context = steps[0].context;
    const auto is_wanted = [&](const ArrayData& base) { return is_read_from(base, end); };
    const auto has_no_values = [](const Step& step) { return step.out.base->failure != nullptr; };
    std::vector<Step> sound;
    for (const Step& step : steps) find_homes(step, is_wanted(*step.out.base), *context);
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
        if (window.view.base) place(*window.view.base, *context);
      }
      return evaluate(std::move(fusion), *context);
    } catch (const Error& error) {
      const bool is_interrupted = error.status() == EINFOLD_ERROR_INTERRUPTED;
      const bool lacks_memory = error.status() == EINFOLD_ERROR_BUDGET;
      if (may_repeat && !lacks_memory &&
          (is_interrupted || !std::exchange(steps[0].has_failed, true)))
        throw;
      const std::exception_ptr failure = is_interrupted ? half_written() : std::current_exception();
      for (const Step& step : steps) step.out.base->failure = failure;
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
        if (input.base && (input.base->has_home || input.base->failure))
          place(*input.base, context);
      }
      if (is_wanted) place(*step.out.base, context);
    } catch (const Error&) {
      step.out.base->failure = std::current_exception();
    }
  }

  std::vector<Step>& steps_;
  int done_ = 0;
};

}  // namespace

void run_steps(std::vector<Step>& steps, int left_waiting) { Runner(steps).run(left_waiting); }

}  // namespace einfold::arrays
