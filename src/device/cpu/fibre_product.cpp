#include "device/cpu/fibre_product.h"

#include <cmath>
#include <ranges>

#include "base/table_guard.h"
#include "device/cpu/arithmetic.h"
#include "device/cpu/fibre_check.h"
#include "device/cpu/fibre_part.h"
#include "device/cpu/isa.h"
#include "device/cpu/kernels.h"

namespace einfold::cpu {
namespace {

// A parent with more than a thread's share over this is cut up.
constexpr Index pieces_per_thread = 2;

// With fewer children in a piece, adding the pieces' sums would cost too much beside making them.
constexpr Index least_piece_children = 64;

constexpr Index most_partial_bytes = 8 * MiB;

// Each task prepares its own tables, which this many multiplications pay for.
constexpr double panel_grain = 1 << 23;
constexpr double row_grain = 1 << 17;

Index bytes_of_sums(const FibreProduct& product) {
  return elements_of(product.axes, &Axis::c) * size_of(product.dtype);
}

// Ranges of parents with about equal work, and pieces of those parents that have too much.
class FibreTasks {
 public:
  // `room` is for the pieces' sums.
  FibreTasks(const FibreProduct& product, Index tasks, std::span<std::byte> room)
      : product_(product), room_(room) {
    const auto total = static_cast<double>(weight(0, product.parents));
    const double piece = total / static_cast<double>(pieces_per_thread * product.threads);
    const double share = std::min(total / static_cast<double>(tasks), piece);
    for (Index parent = 0, end = 0; parent < product.parents; parent = end) {
      end = *std::ranges::partition_point(
          std::views::iota(parent + 1, product.parents),
          [&](Index last) { return static_cast<double>(weight(parent, last + 1)) <= share; });
      const auto pieces = std::ceil(static_cast<double>(weight(parent, end)) / piece);
      pieces > 1 ? cut_up(parent, static_cast<Index>(pieces))
                 : parts.push_back({product, parent, end});
    }
  }

  std::vector<FibrePart> parts;
  std::vector<std::pair<KernelSpec, einfold_kernel_args>> sums;  // of pieces, into c

 private:
  // A parent costs about as much as a child.
  Index weight(Index first, Index end) const {
    return start_of(product_, end) - start_of(product_, first) + end - first;
  }

  void cut_up(Index parent, Index pieces) {
    const Index children = weight(parent, parent + 1) - 1;
    const Index shares = std::min(
        {pieces, children / least_piece_children, std::ssize(room_) / bytes_of_sums(product_)});
    shares > 1 ? share_children(parent, children, shares) : slice_axis(parent, pieces);
  }

  void share_children(Index parent, Index children, Index pieces) {
    FibrePart part{product_, parent, parent + 1};
    part.product.in_c = {};
    part.product.accumulate = false;
    Axes joined;
    Index elements = 1;
    for (Axis& axis : part.product.axes) {
      if (axis.c == 0) continue;
      joined.push_back({axis.extent, elements, 0, axis.c});
      axis.c = elements;
      elements *= axis.extent;
    }
    joined.push_back({pieces, elements, 0, 0});
    Index offset = 0;
    find_offsets(product_.in_c, product_.index_type, parent, {&offset, 1});
    sums.emplace_back(KernelSpec{.operation = EINFOLD_SUM,
                                 .input_type = product_.dtype,
                                 .output_type = product_.dtype,
                                 .axes = simplify(joined),
                                 .threads = product_.threads},
                      einfold_kernel_args{
                          room_.data(), nullptr,
                          static_cast<std::byte*>(product_.c) + (offset * size_of(product_.dtype)),
                          nullptr, product_.accumulate ? 1 : 0});
    for (Index piece = 0; piece < pieces; ++piece) {
      part.first_child = start_of(product_, parent) + share_begin(children, pieces, piece);
      part.end_child = start_of(product_, parent) + share_begin(children, pieces, piece + 1);
      part.product.c = room_.data();
      room_ = room_.subspan(bytes_of_sums(product_));
      parts.push_back(part);
    }
  }

  // Along c's longest axis, and among equals its outermost.
  void slice_axis(Index parent, Index pieces) {
    const Axes& axes = product_.axes;
    const auto axis = std::ranges::max_element(axes, {}, [](const Axis& one) {
      return std::pair(one.c == 0 ? 0 : one.extent, std::abs(one.c));
    });
    if (axis == axes.end() || axis->c == 0) return parts.push_back({product_, parent, parent + 1});
    const Index bytes = size_of(product_.dtype);
    const Index length =
        round_up(ceil_div(axis->extent, pieces), std::abs(axis->c) == 1 ? line_bytes / bytes : 1);
    for (Index first = 0; first < axis->extent; first += length) {
      const Index count = std::min(length, axis->extent - first);
      parts.push_back({slice(product_, axis - axes.begin(), first, count), parent, parent + 1});
    }
  }

  const FibreProduct& product_;
  std::span<std::byte> room_;
};

}  // namespace

void multiply_fibres(FibreProduct product) {
  if (!normalize(product)) return;
  const Index children = start_of(product, product.parents) - start_of(product, 0);
  const bool by_panels = fills_panels(product);
  const auto multiply = by_panels ? multiply_fibre_panels : multiply_fibre_rows;
  const double work = static_cast<double>(children + product.parents) *
                      static_cast<double>(volume_of(product.axes) + 8);
  const auto tasks = static_cast<Index>(std::min(work / (by_panels ? panel_grain : row_grain),
                                                 1.0 * tasks_per_thread * product.threads));
  product.threads = threads_for(tasks, 1, product.threads);
  if (product.threads == 1) return multiply({product, 0, product.parents});

  auto* workspace = static_cast<std::byte*>(product.workspace);
  const Index share = product.workspace_bytes / product.threads;
  const Index packing = by_panels ? round_down(std::min(panel_bytes(product), share), 64) : 0;
  const std::span room(workspace, static_cast<size_t>(product.workspace_bytes));
  FibreTasks cut(product, tasks, room.subspan(product.threads * packing));
  parallel_for(count_of(cut.parts), product.threads, [&](Index task, int worker) {
    FibrePart& part = cut.parts[task];
    part.product.workspace = workspace + (worker * packing);
    part.product.workspace_bytes = packing;
    multiply(part);
  });
  for (const auto& [spec, args] : cut.sums) make_routine(spec)(args);
}

Index wanted_workspace(FibreProduct product) {
  product.b = &product;  // a plan has no addresses yet
  product.parents = 1;
  if (!normalize(product)) return 0;
  const Index pieces = product.threads == 1
                           ? 0
                           : std::min({2 * pieces_per_thread * product.threads,
                                       product.children / least_piece_children,
                                       most_partial_bytes / bytes_of_sums(product)});
  return (fills_panels(product) ? product.threads * panel_bytes(product) : 0) +
         (pieces * bytes_of_sums(product));
}

const einfold_fibre_table fibre_table{
    .multiply =
        [](void*, const FibreProduct* product) {
          return guard_table([&] { multiply_fibres(*product); });
        },
    .check = [](void*, const FibreCheck* check,
                bool* result) { return guard_table([&] { *result = is_sound(*check); }); },
};

}  // namespace einfold::cpu
