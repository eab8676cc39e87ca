#include "contract/schedule/symmetric_split.h"

#include <cmath>
#include <numeric>

namespace einfold {
namespace {

// Kernels are fastest on multiples of this.
constexpr Index aligned_extent = 16;

// A block's kernel has to be prepared too, and takes a while to fill the device.
constexpr double launches_for_a_block = 4;

Index lower_half(Index extent) {
  const Index half = extent / 2;
  return half < 2 * aligned_extent ? half : round_down(half + (aligned_extent / 2), aligned_extent);
}

// Of a group of `size` labels. `share` here is a number of positions.
SplitCounts count_group(int size, Index extent, int halvings) {
  if (size < 2 || extent < 2 || halvings == 0) return {std::pow(extent, size)};
  const Index lower = lower_half(extent);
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
    const Index middle = whole.begin + lower_half(whole.size());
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

double split_seconds(const SymmetricSplit& split, std::span<const Index> extents, double flops,
                     double bytes_read, double bytes_written, const Rates& rates, DType dtype) {
  const auto [share, products, copies] = count_blocks(split, extents);
  // Each halving reads the operands about half again, and a copy reads what it writes.
  const double bytes = (bytes_read * (1 + (split.halvings / 2.0))) + (bytes_written * (2 - share));
  return rates.step_seconds(share * flops, bytes, dtype) +
         (launches_for_a_block * (products - 1 + copies) / rates.launches);
}

std::vector<SplitStep> steps_of(const SymmetricSplit& split, std::span<const Index> extents) {
  Splitter splitter;
  for (const Index extent : extents) splitter.box.push_back({0, extent});
  std::vector<Splitter::Pending> pending;
  for (const LabelGroup& group : split.groups) pending.push_back({group, split.halvings});
  splitter.fill(std::move(pending));
  return std::move(splitter.steps);
}

}  // namespace einfold
