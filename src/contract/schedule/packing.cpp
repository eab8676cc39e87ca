#include "contract/schedule/packing.h"

#include <algorithm>
#include <climits>

#include "einfold/structure.hpp"

namespace einfold {
namespace {

// For one core of Zen 4: bytes a second in long runs, the start of a run, and a system call.
constexpr double packing_bandwidth = 6e9;
constexpr double run_seconds = 2e-8;
constexpr double call_seconds = 1.5e-6;

// A GPU's copies drain after each tile, while the host packs the last chunks. Measured on an H200.
constexpr double drain_seconds = 4e-4;

// Of a mirrored tile, with the blocks on its diagonal.
constexpr double visited_share = 0.6;

// More threads only wait for the memory.
constexpr int most_packing_threads = 8;

}  // namespace

PackedArray PackedIntermediate::array_in(std::span<const Storage> storages) const {
  return {shape, symmetry, storages[storage].advanced(offset), dtype,
          c_order_strides(packed_shape(shape, symmetry))};
}

std::vector<LabelGroup> packable_groups(const Value& value) {
  std::vector<LabelGroup> groups = value.symmetry;
  std::erase_if(groups, [](const LabelGroup& group) {
    return group.conjugates || !group.companions.empty();
  });
  return groups;
}

double distinct_elements(const Labels& labels, std::span<const LabelGroup> groups,
                         std::span<const Index> extents) {
  double elements = 1;
  for (const Label label : labels) {
    double place = 0;  // in its group
    for (const LabelGroup& group : groups) {
      if (has(group.labels, label))
        place = static_cast<double>(std::ranges::find(group.labels, label) - group.labels.begin());
    }
    elements *= (static_cast<double>(extents[label]) + place) / (place + 1);
  }
  return elements;
}

Labels with_groups_adjacent(const Labels& labels, std::span<const LabelGroup> groups) {
  Labels adjacent;
  for (const Label label : labels) {
    const auto group = std::ranges::find_if(
        groups, [&](const LabelGroup& each) { return has(each.labels, label); });
    add_labels(adjacent, group == groups.end() ? Labels{label} : group->labels);
  }
  return adjacent;
}

Symmetry symmetry_on_axes(const Labels& labels, std::span<const LabelGroup> groups) {
  Symmetry symmetry;
  for (const LabelGroup& group : groups) {
    std::vector<int>& axes = symmetry.groups.emplace_back();
    for (const Label label : group.labels)
      axes.push_back(static_cast<int>(std::ranges::find(labels, label) - labels.begin()));
  }
  return symmetry;
}

Home packed_home(const Job& job, const Labels& labels, PackedLayout layout, int storage) {
  Home home{{Place::file},
            job.work_type,
            storage,
            0,
            c_order_strides(project(job.expression.extents, labels))};
  home.packing = std::move(layout);
  return home;
}

double packing_seconds(const Value& value, std::span<const double> blocks, double elements,
                       std::span<const Index> extents, const Machine& machine) {
  const Home& home = value.home.value();
  const PackedLayout& packing = home.packing.value();
  const auto element_bytes = static_cast<double>(size_of(home.dtype));
  const auto is_whole = [&](int axis) {
    return blocks[axis] == static_cast<double>(extents[value.labels[axis]]);
  };
  // Of the runs and calls for one element, if the data's last axis is the group that ends at
  // `last`.
  const auto overhead = [&](int last) {
    const auto group = std::ranges::find_if(packing.groups, [&](const LabelGroup& each) {
      return has(each.labels, value.labels[last]);
    });
    const int size = group == packing.groups.end() ? 1 : count_of(group->labels);
    // A read takes in the gaps between the runs of one group.
    double call = 1;
    for (int axis = last; axis >= 0; --axis) {
      call *= blocks[axis];
      if (!is_whole(axis) && (!value.is_input() || axis <= last + 1 - size)) break;
    }
    // A mirrored element's run lies along another of the group's labels.
    const int ways = value.is_input() ? size : 1;
    double seconds = packing.in_file ? call_seconds / call : 0;
    for (int axis = last + 1 - ways; axis <= last; ++axis) {
      const double row = std::max(1.0, static_cast<double>(extents[value.labels[axis]]) / size);
      const double run = std::min(row, blocks[axis]);
      const double gap = packing.in_file && ways > 1 ? (row - run) * element_bytes : 0;
      seconds += (run_seconds + std::min(gap / packing_bandwidth, call_seconds)) / run / ways;
    }
    return seconds;
  };
  const int last = count_of(value.labels) - 1;
  double each = home.strides.empty() || last < 0 ? 0 : overhead(last);
  if (packing.exchanges_groups && value.is_input())
    each = (each + overhead(last - count_of(packing.groups.back().labels))) / 2;
  // On the CPU, the upper half of a tile that has two labels of a group whole is copied from the
  // lower.
  for (const LabelGroup& group : packing.groups) {
    const auto whole = std::ranges::count_if(group.labels, [&](Label label) {
      return is_whole(
          static_cast<int>(std::ranges::find(value.labels, label) - value.labels.begin()));
    });
    if (whole > 1 && value.is_input() && machine.is_cpu()) elements *= visited_share;
  }
  // Beside GPUs the host is taken to be ample, as it is for dense tiles. A file takes one writer.
  int threads = std::min(machine.is_cpu() ? machine.threads : INT_MAX, most_packing_threads);
  if (packing.in_file && !value.is_input()) threads = 1;
  const double in_file = packing.in_file ? element_bytes / machine.rates.file_bandwidth : 0;
  return (elements * (((each + (element_bytes / packing_bandwidth)) / threads) + in_file)) +
         (machine.is_cpu() ? 0 : drain_seconds);
}

}  // namespace einfold
