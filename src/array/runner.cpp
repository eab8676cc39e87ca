#include "array/runner.h"

#include <algorithm>
#include <utility>

#include "array/evaluate.h"
#include "array/grouping.h"
#include "array/placement.h"
#include "array/tiled_products.h"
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
    const std::vector<int> ends = group_steps(steps_);
    for (size_t group = 0; group < ends.size(); ++group) {
      if (count_of(steps_) - done_ <= left_waiting) return;
      const bool is_last = group + 1 == ends.size();
      if (!is_last && update_in_place(ends[group], ends[group + 1])) {
        ++group;
      } else {
        run_until(ends[group]);
      }
    }
  }

 private:
  std::span<Step> steps_until(int end) { return std::span(steps_).subspan(done_, end - done_); }

  // A stencil in place is two groups, with a whole temporary between them. If the GPUs have no room
  // for that, both run as one pass that delays its stores.
  bool update_in_place(int middle, int end) {
    const Context& context = *steps_[done_].context;
    if (context.gpus.size() < 2 || context.group) return false;
    const std::span<Step> steps = steps_until(end);
    std::vector<const ArrayData*> counted;
    Index new_bytes = 0;
    bool saves_memory = false;
    for (int number = done_; number < end; ++number) {
      const ArrayData& base = *steps_[number].out.base;
      if (base.has_home || !is_read_from(base, number < middle ? middle : end)) continue;
      if (std::ranges::count(counted, &base) > 0) continue;
      counted.push_back(&base);
      new_bytes += base.bytes;
      saves_memory = saves_memory || !is_read_from(base, end);
    }
    if (!saves_memory || fits_without_borrowing(new_bytes, context) ||
        !can_share_a_delayed_pass(steps.first(middle - done_), steps.subspan(middle - done_)) ||
        !attempt(steps, end, true)) {
      return false;
    }
    finish(end);
    return true;
  }

  static void delay_overwrites(std::vector<Window>& windows) {
    for (Window& window : windows) {
      const auto reads_it = [&](const Window& other) {
        return &other != &window && other.is_read && window.view.may_overlap(other.view);
      };
      window.is_delayed = window.is_written && std::ranges::any_of(windows, reads_it);
    }
  }

  void finish(int end) {
    for (Step& step : steps_until(end)) step = {};  // frees the temporaries before the next group
    done_ = end;
  }

  void run_until(int end) {
    const std::span<Step> steps = steps_until(end);
    if (!attempt(steps, end)) {
      if (steps.size() == 1) fail_internal("one operation does not fit a kernel");
      run_until(done_ + (steps[0].product ? 1 : count_of(steps) / 2));
      return run_until(end);
    }
    finish(end);
  }

  bool attempt(std::span<Step> steps, int end, bool delays = false) {
    const std::shared_ptr<const Context> context = steps[0].context;
    const auto is_wanted = [&](const ArrayData& base) { return is_read_from(base, end); };
    const auto has_no_values = [](const Step& step) { return step.out.base->failure != nullptr; };
    std::vector<Step> sound;
    for (const Step& step : steps) find_homes(step, is_wanted(*step.out.base), *context);
    const std::span<const Step> products(steps.begin(),
                                         std::ranges::find(steps, nullptr, &Step::product));
    const bool is_one_product = steps.size() == 1 && !products.empty();
    if (std::ranges::any_of(steps, has_no_values)) {
      if (!products.empty()) return is_one_product;
      for (size_t i = 0; i < steps.size(); ++i) {
        for (const Step& step : steps) find_homes(step, false, *context);
      }
      std::ranges::remove_copy_if(steps, std::back_inserter(sound), has_no_values);
      if (sound.empty()) return true;
    }
    Fusion fusion;
    if (!is_one_product)
      fusion = fuse(sound.empty() ? steps.subspan(products.size()) : sound, is_wanted);
    if (delays) delay_overwrites(fusion.windows);
    const bool may_repeat = std::ranges::none_of(fusion.windows, [](const Window& window) {
      return window.is_written && (window.is_read || window.is_delayed);
    });
    try {
      if (is_one_product) {
        run_product(steps[0], *context);
        return true;
      }
      if (!products.empty()) return evaluate_with_products(fusion, products, *context);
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
