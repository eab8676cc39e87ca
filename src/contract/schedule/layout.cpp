#include "contract/schedule/layout.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "device/gpu/route.h"

namespace einfold {
namespace {

// A value with fewer elements stays in the cache in any order, and is not worth a search.
constexpr double least_elements = 1 << 16;

// A step with more multiplications than this is always tiled, so its time is not modelled.
constexpr double most_volume = 0x1p44;

// Adjacent threads, or a vector, cover this many elements.
constexpr double run_elements = 32;

class LayoutChooser {
 public:
  LayoutChooser(Piece& whole, const Job& job, const Labels& sliced)
      : whole_(whole),
        job_(job),
        extents_(job.expression.extents),
        consumers_(whole.size(), no_value),
        last_use_(extents_.size()) {
    for (const Label label : sliced) extents_[label] = 1;
    for (int i = 0; i < count_of(whole); ++i) {
      for (const int child : {whole[i].left, whole[i].right}) {
        if (child != no_value) consumers_[child] = i;
      }
      for (const Label label : whole[i].labels) last_use_[label] = i;
    }
  }

  void run(const Deadline& deadline) {
    for (int i = 0; i < count_of(whole_); ++i) {
      if (is_free(i)) choose(i, deadline);
    }
  }

  void inherit() {
    for (int i = 0; i < count_of(whole_); ++i) {
      if (!is_free(i)) continue;
      const Parts parts = parts_of(whole_[i]);
      whole_[i].labels = parts.with_fresh_at(parts.gap);
    }
  }

 private:
  // A chain has laid out its values and its factors.
  bool is_free(int index) const {
    return !whole_[index].home && !is_level(whole_, whole_[index]) &&
           !is_level(whole_, whole_[consumers_[index]]);
  }

  double volume(const Labels& labels) const { return volume_in(extents_, labels); }

  // A result's labels: `old` from the larger operand, in that operand's order, and `fresh` from the
  // smaller. In the larger operand, `gap` of the old labels precede the last summed label.
  struct Parts {
    Labels old, fresh;
    std::ptrdiff_t gap = 0;

    Labels with_fresh_at(std::ptrdiff_t position) const {
      Labels order;
      order.reserve(old.size() + fresh.size());
      order = old;
      order.insert(order.begin() + position, fresh.begin(), fresh.end());
      return order;
    }
  };

  Parts parts_of(const Value& step) const {
    const Labels none;
    const Labels* large = &whole_[step.left].labels;
    const Labels* small = step.right == no_value ? &none : &whole_[step.right].labels;
    if (volume(*small) > volume(*large)) std::swap(large, small);
    Parts parts;
    parts.old.reserve(large->size());
    parts.fresh.reserve(small->size());
    for (const Label label : *large) {
      if (has(step.labels, label)) {
        parts.old.push_back(label);
      } else {
        parts.gap = count_of(parts.old);
      }
    }
    for (const Label label : *small) {
      if (has(step.labels, label) && !has(*large, label)) parts.fresh.push_back(label);
    }
    return parts;
  }

  // Putting the fresh labels in the gap makes the step a matrix product, if any order does.
  std::vector<Labels> candidates(int index, const Deadline& deadline) const {
    Parts parts = parts_of(whole_[index]);
    std::vector<Labels> orders{parts.with_fresh_at(parts.gap)};
    if (volume(orders.front()) < least_elements || deadline.has_passed()) return orders;
    const auto dying_first = [&](Labels labels, std::ptrdiff_t spared) {
      std::ranges::stable_sort(labels.begin(), labels.end() - spared, {},
                               [&](Label label) { return last_use_[label]; });
      return labels;
    };
    parts.fresh = dying_first(parts.fresh, 0);
    std::ptrdiff_t inner = 0;
    for (double run = 1; run < run_elements && inner < count_of(parts.old);) {
      run *= static_cast<double>(extents_[parts.old.rbegin()[inner++]]);
    }
    // Labels that are summed soon go outermost, where they interrupt no contiguous run. The second
    // order leaves the `inner` labels in place, so that this step reads and writes in one order.
    const Labels fresh_outside = parts.with_fresh_at(0);
    orders.insert(orders.begin(),
                  {dying_first(fresh_outside, 0), dying_first(fresh_outside, inner)});
    orders.push_back(fresh_outside);
    orders.push_back(parts.with_fresh_at(count_of(parts.old)));
    return orders;
  }

  // The GPU's kernel model serves the CPU too, since both favour the same layouts.
  double seconds(const Value& step) const {
    const Labels labels = labels_in_step(whole_, step);
    if (step.operation == EINFOLD_CONVERT || volume(labels) > most_volume) return 0;
    Axes axes;
    for (const Label label : labels) axes.push_back({extents_[label], 0, 0, 0});
    const auto lay_out = [&](const Value& value, StrideOf tensor) {
      Index stride = 1;
      for (const Label label : std::views::reverse(value.labels)) {
        axes[std::ranges::find(labels, label) - labels.begin()].*tensor = stride;
        stride *= extents_[label];
      }
    };
    lay_out(whole_[step.left], &Axis::a);
    if (step.right != no_value) lay_out(whole_[step.right], &Axis::b);
    lay_out(step, &Axis::c);
    return gpu::modelled_seconds(
        {step.operation.value_or(EINFOLD_SUM), job_.work_type, job_.work_type, simplify(axes)});
  }

  void choose(int index, const Deadline& deadline) {
    const std::vector<Labels> orders = candidates(index, deadline);
    size_t best = 0;
    double least = HUGE_VAL;
    for (size_t i = 0; i < orders.size() && orders.size() > 1; ++i) {
      if (std::ranges::find(orders, orders[i]) != orders.begin() + static_cast<std::ptrdiff_t>(i))
        continue;
      whole_[index].labels = orders[i];
      Value consumer = whole_[consumers_[index]];
      if (!consumer.home) consumer.labels = parts_of(consumer).with_fresh_at(0);
      const double total = seconds(whole_[index]) + seconds(consumer);
      if (total >= least) continue;
      least = total;
      best = i;
    }
    whole_[index].labels = orders[best];
  }

  Piece& whole_;
  const Job& job_;
  std::vector<Index> extents_;  // within one slice
  std::vector<int> consumers_;
  std::vector<int> last_use_;  // for each label, the last value that has it
};

}  // namespace

void choose_layouts(Piece& whole, const Job& job, const Labels& sliced, const Deadline& deadline) {
  LayoutChooser(whole, job, sliced).run(deadline);
}

void inherit_layouts(Piece& whole, const Job& job) { LayoutChooser(whole, job, {}).inherit(); }

}  // namespace einfold
