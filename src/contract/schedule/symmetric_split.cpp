#include "contract/schedule/symmetric_split.h"

#include <cmath>
#include <numeric>

#include "base/span.h"

namespace einfold {
namespace {

// Kernels are fastest on multiples of this.
constexpr Index aligned_extent = 16;

// A block's kernel has to be prepared too, and takes a while to fill the device.
constexpr double launches_for_a_block = 4;

// A strided transfer starts each row, at the cost of this many bytes, and wakes the host's threads.
constexpr double row_bytes = 512;
constexpr double launches_for_a_load = 8;

// All blocks but the last get one extent in the end, so that one kernel can serve many.
Index lower_half(Index extent, int halvings) {
  Index least = ceil_div(extent, Index{1} << halvings);
  if (least >= 2 * aligned_extent)
    least = round_up(least, least >= 4 * aligned_extent ? aligned_extent : aligned_extent / 2);
  return std::min(least << (halvings - 1), extent - 1);
}

// Of a group of `size` labels. `share` here is a number of positions.
SplitCounts count_group(int size, Index extent, int halvings) {
  if (size < 2 || extent < 2 || halvings == 0) return {std::pow(extent, size)};
  const Index lower = lower_half(extent, halvings);
  SplitCounts all{0, 0, 0};
  double places = 1;
  for (int high = 0; high <= size; ++high) {
    const SplitCounts above = count_group(high, extent - lower, halvings - 1);
    const SplitCounts below = count_group(size - high, lower, halvings - 1);
    all.share += above.share * below.share;
    all.products += above.products * below.products;
    all.copies += above.copies + (above.products * below.copies) + places - 1;
    places = places * (size - high) / (high + 1);
  }
  return all;
}

struct SplitStep {
  std::vector<Span> box;  // a range for each label

  // Empty if the box is computed. Otherwise it is copied, with each label taking this one's place.
  Labels image{};
  bool conjugates = false;
};

struct Splitter {
  struct Pending {
    LabelGroup group;
    int halvings;
  };

  std::vector<Span> box;
  std::vector<SplitStep> steps{};

  void fill(std::vector<Pending> pending) {
    if (pending.empty()) return steps.push_back({box});
    const auto [group, halvings] = pending.back();
    pending.pop_back();
    const int size = count_of(group.labels);
    if (size < 2 || halvings == 0 || box[group.labels[0]].size() < 2) return fill(pending);

    const Span whole = box[group.labels[0]];
    const Index middle = whole.begin + lower_half(whole.size(), halvings);
    for (int high = 0; high <= size; ++high) {
      std::vector<Pending> rest = pending;
      for (const Span part : {Span{high, size}, Span{0, high}}) {
        LabelGroup& inner = rest.emplace_back(Pending{group, halvings - 1}).group;
        inner.labels.assign(group.labels.begin() + part.begin, group.labels.begin() + part.end);
      }
      for (int i = 0; i < size; ++i)
        box[group.labels[i]] = i < high ? Span{middle, whole.end} : Span{whole.begin, middle};
      fill(std::move(rest));
      copy_to_images(group, high);
    }
    for (const Label label : group.labels) box[label] = whole;
  }

  // The box has the group's first `high` labels in the upper half.
  void copy_to_images(const LabelGroup& group, int high) {
    std::vector<char> is_high(group.labels.size());
    std::fill_n(is_high.begin(), high, 1);
    while (std::ranges::prev_permutation(is_high).found) {
      Labels image(box.size());
      std::iota(image.begin(), image.end(), 0);
      std::array next{high, 0};  // of the labels in the lower half, and in the upper
      for (size_t place = 0; place < is_high.size(); ++place)
        image[group.labels[next.at(is_high[place] != 0 ? 1 : 0)++]] = group.labels[place];
      for (const auto& [first, second] : group.companions) std::swap(image[first], image[second]);
      steps.push_back({box, std::move(image), group.conjugates});
    }
  }
};

SplitKernel kernel_of(const SplitStep& step, const Axes& whole, const Labels& kept) {
  SplitKernel kernel{{}, {}, !step.image.empty(), step.conjugates};
  for (int i = 0; i < count_of(whole); ++i) {
    if (kernel.is_copy && !has(kept, i)) continue;
    Axis axis = kernel.is_copy ? Axis{0, whole[i].c, 0, whole[step.image[i]].c} : whole[i];
    axis.extent = step.box[i].size();
    kernel.axes.push_back(axis);
    const Index begin = step.box[i].begin;
    const auto [a, b, c] = kernel.first;
    kernel.first = {a + (begin * axis.a), b + (begin * axis.b), c + (begin * axis.c)};
  }
  return kernel;
}

// Equal blocks at equal distances become a batch, which fills a device better. That is its last
// axis.
bool join_batch(SplitKernel& batch, const SplitKernel& next) {
  const auto equal = [](const Axis& x, const Axis& y) { return x.extent == y.extent; };
  Axis& members = batch.axes.back();
  if (!std::equal(next.axes.begin(), next.axes.end(), batch.axes.begin(), equal)) return false;
  const Axis way{1, next.first.a - batch.first.a, next.first.b - batch.first.b,
                 next.first.c - batch.first.c};
  if (members.extent == 1 && way.a > 0 && way.b >= 0 && way.c > 0) members = way;
  const Index count = members.extent;
  if (way.a != count * members.a || way.b != count * members.b || way.c != count * members.c)
    return false;
  ++members.extent;
  return true;
}

}  // namespace

SplitCounts count_blocks(const SymmetricSplit& split, std::span<const Index> extents) {
  SplitCounts all;
  for (const LabelGroup& group : split.groups) {
    const Index extent = extents[group.labels[0]];
    const SplitCounts own = count_group(count_of(group.labels), extent, split.halvings);
    all.share *= own.share / std::pow(extent, count_of(group.labels));
    all.copies = own.copies + (own.products * all.copies);
    all.products *= own.products;
  }
  return all;
}

double split_seconds(const SymmetricSplit& split, std::span<const Index> extents,
                     const ProductWork& work, const Rates& rates) {
  const auto [share, products, copies] = count_blocks(split, extents);
  double bytes = work.bytes_written * (2 - share);  // a copy reads what it writes
  for (const auto& [labels, read] : work.operands) {
    // Of an operand with all the split labels only the distinct blocks are read. Each halving reads
    // any other about half again.
    const bool has_all = std::ranges::all_of(split.groups, [&](const LabelGroup& group) {
      return std::ranges::all_of(group.labels, [&](Label label) { return has(*labels, label); });
    });
    bytes += read * (has_all ? share : 1 + (split.halvings / 2.0));
  }
  return rates.step_seconds(share * work.flops, bytes, work.dtype) +
         (launches_for_a_block * (products - 1 + copies) / rates.launches);
}

double split_load_seconds(const SymmetricSplit& split, std::span<const Index> extents,
                          const Labels& labels, double element_bytes, const Rates& rates) {
  const auto [share, loads, copies] = count_blocks(split, extents);
  double bytes = element_bytes;
  double row = element_bytes;
  for (const Label label : labels) {
    const auto extent = static_cast<double>(extents[label]);
    const bool is_split = std::ranges::any_of(
        split.groups, [&](const LabelGroup& group) { return has(group.labels, label); });
    bytes *= extent;
    row = is_split && split.halvings > 0 ? std::ldexp(extent, -split.halvings) * element_bytes
                                         : row * extent;
  }
  return (share * bytes * (1 + (row_bytes / row)) / rates.link_bandwidth) +
         (2 * (1 - share) * bytes / rates.memory_bandwidth) +
         (((launches_for_a_load * loads) + (launches_for_a_block * copies)) / rates.launches);
}

std::vector<SplitKernel> split_kernels(const SymmetricSplit& split, const Axes& whole,
                                       const Labels& kept) {
  Splitter splitter;
  for (const Axis& axis : whole) splitter.box.push_back({0, axis.extent});
  std::vector<Splitter::Pending> pending;
  for (const LabelGroup& group : split.groups) pending.push_back({group, split.halvings});
  splitter.fill(std::move(pending));

  // No product waits for a copy, so all of them come first.
  std::vector<SplitKernel> products;
  std::vector<SplitKernel> copies;
  for (const SplitStep& step : splitter.steps) {
    SplitKernel kernel = kernel_of(step, whole, kept);
    if (kernel.is_copy) {
      copies.push_back(std::move(kernel));
    } else if (std::ranges::none_of(
                   products, [&](SplitKernel& batch) { return join_batch(batch, kernel); })) {
      kernel.axes.push_back({1, 0, 0, 0});
      products.push_back(std::move(kernel));
    }
  }
  products.insert(products.end(), copies.begin(), copies.end());
  return products;
}

}  // namespace einfold
