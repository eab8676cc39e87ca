#include "store/sparse/fibre_counts.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/parallel.h"

namespace einfold {
namespace {

// Each set costs a nanosecond or two for each entry.
constexpr int most_counted_sets = 10;
constexpr Index entries_of_a_count = Index{1} << 16;

// HyperLogLog: each register keeps the longest run of zeros among the hashes that select it.
class DistinctCounter {
 public:
  void add(std::uint64_t key) {
    key = (key ^ (key >> 32)) * 0x9E3779B97F4A7C15;
    key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9;
    const auto run = static_cast<std::uint8_t>(std::countl_zero((key << bits) | 1U) + 1);
    std::uint8_t& longest = runs_[key >> (64 - bits)];
    longest = std::max(longest, run);
  }

  void merge(const DistinctCounter& other) {
    for (size_t i = 0; i < runs_.size(); ++i) runs_[i] = std::max(runs_[i], other.runs_[i]);
  }

  double count() const {
    const auto size = static_cast<double>(runs_.size());
    double sum = 0;
    for (const std::uint8_t run : runs_) sum += std::ldexp(1.0, -run);
    const double estimate = size * size / (2 * std::log(2.0) * sum);
    const auto unused = static_cast<double>(std::ranges::count(runs_, 0));
    return estimate < 2.5 * size && unused > 0 ? size * std::log(size / unused) : estimate;
  }

 private:
  static constexpr int bits = 11;
  std::array<std::uint8_t, size_t{1} << bits> runs_{};
};

// The sets that lack one axis, and then those that lack two.
std::vector<FibreCount> sets_to_count(std::span<const Index> shape) {
  std::vector<int> all;
  for (int axis = 0; axis < count_of(shape); ++axis) {
    if (shape[axis] > 1) all.push_back(axis);
  }
  std::vector<FibreCount> sets;
  const auto add_without = [&](int first, int second) {
    std::vector<int> axes = all;
    std::erase_if(axes, [&](int axis) { return axis == all[first] || axis == all[second]; });
    if (axes.size() > 1 && count_of(sets) < most_counted_sets) sets.push_back({axes, 0});
  };
  for (int first = count_of(all) - 1; first >= 0; --first) add_without(first, first);
  for (int first = count_of(all) - 1; first >= 0; --first) {
    for (int second = first - 1; second >= 0; --second) add_without(first, second);
  }
  return sets;
}

}  // namespace

std::vector<FibreCount> count_fibres(const SparseSource& source, int threads) {
  std::vector<FibreCount> sets = sets_to_count(source.layout.shape);
  if (!source.read || sets.empty()) return {};
  const Index entries = source.count();
  const std::vector<Index> strides = source.layout.strides();
  const Index tasks = std::clamp<Index>(entries / entries_of_a_count, 1, threads);
  std::vector counters(tasks, std::vector<DistinctCounter>(sets.size()));
  parallel_for(tasks, threads, [&](Index task, int) {
    const Span range{share_begin(entries, tasks, task), share_begin(entries, tasks, task + 1)};
    for_each_block(source, range, [&](const EntryBlock& block) {
      for (size_t set = 0; set < sets.size(); ++set) {
        std::array<std::uint64_t, EntryBlock::most_entries> keys{};
        for (const int axis : sets[set].axes) {
          const auto stride = static_cast<std::uint64_t>(strides[axis]);
          const Index* indices = block.along(axis);
          for (Index i = 0; i < block.size(); ++i) keys[i] += indices[i] * stride;
        }
        for (Index i = 0; i < block.size(); ++i) counters[task][set].add(keys[i] + 1);
      }
    });
  });
  for (size_t set = 0; set < sets.size(); ++set) {
    for (Index task = 1; task < tasks; ++task) counters[0][set].merge(counters[task][set]);
    sets[set].count = counters[0][set].count();
  }
  return sets;
}

}  // namespace einfold
