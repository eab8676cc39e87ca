#include "device/gpu/box_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "device/gpu/box_layout.h"
#include "device/gpu/box_model.h"
#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// The images of a packed operand may take this many times its size, for their padding.
constexpr Index image_growth = 2;

// A long sum is shared so that its boxes fill the multiprocessors up to this many times.
constexpr Index most_waves = 3;
constexpr Index least_steps_in_share = 4;

// For first guesses. Tensors that are this much smaller than the largest need no long runs.
constexpr double large_ratio = 30;
constexpr int usual_stage_bytes = 40 * KiB;
constexpr int usual_lines = 256;
constexpr int most_part_results = 2048;

// At first a search accepts a box that is this much slower, to get away from a local minimum.
constexpr double first_tolerance = 0.05;

Index bytes_of(const KernelSpec& spec, StrideOf tensor) {
  return elements_of(spec.axes, tensor) * size_of(spec.input_type);
}

// The most that an operand's images may take, or 0 if it is too large for packing to pay.
Index room_for_images(const KernelSpec& spec, StrideOf operand) {
  if (2 * seconds_to_move(spec, operand) > floor_seconds(spec)) return 0;
  return round_up(image_growth * bytes_of(spec, operand), workspace_alignment);
}

// The shares of a sum pay only while they are small beside the operands.
Index room_for_shares(const KernelSpec& spec) {
  const Index results = bytes_of(spec, &Axis::c);
  const Index room = std::min({most_waves * multiprocessors * max_box_shared_bytes,
                               (bytes_of(spec, &Axis::a) + bytes_of(spec, &Axis::b)) / 4});
  return 2 * results <= room ? std::min(room, most_waves * multiprocessors * results) : 0;
}

// What a search varies.
struct Box {
  Box() { tiles.fill(1); }

  std::array<int, max_box_axes> tiles{};
  std::array<bool, 2> packed{};
  int result_buffers = 1;

  bool operator==(const Box&) const = default;
};

// Looks for the fastest box. It is repeatable, since its seed is fixed.
class BoxSearch {
 public:
  explicit BoxSearch(const KernelSpec& spec)
      : spec_(spec),
        size_(static_cast<int>(size_of(spec.input_type))),
        is_complex_(kind_of(spec.input_type) == Kind::complex),
        params_(unit_boxes(spec.axes, size_)),
        rooms_{room_for_images(spec, &Axis::a), room_for_images(spec, &Axis::b),
               room_for_shares(spec)} {
    for (size_t i = 0; i < bytes_.size(); ++i)
      bytes_[i] = static_cast<double>(bytes_of(spec, tensors[i]));
  }

  std::optional<Route> run(int trials) {
    begin();
    wander(trials);
    return route_of(best_);
  }

 private:
  std::optional<Route> route_of(const Box& box) {
    const double seconds = seconds_of(box);
    if (seconds == HUGE_VAL || Index{params_.boxes} * params_.steps > max_positions)
      return std::nullopt;
    order_boxes();
    for (BoxAxis& axis : std::span(params_.axes, params_.axis_count)) {
      axis.tile_magic = magic_of(axis.tile);
      axis.tiles_magic = magic_of(axis.tiles);
    }
    if (params_.shares.count > 1) make_c_dense();
    Route route{params_, 0, false, image_bytes_};
    account_for(params_.shares, spec_, route);
    route.seconds = seconds;
    return route;
  }

  // Leaves the box in params_.
  double seconds_of(const Box& box) {
    for (int i = 0; i < params_.axis_count; ++i) params_.axes[i].tile = box.tiles[i];
    for (int i = 0; i < 2; ++i) params_.sides[i].packed = box.packed[i];
    params_.result_buffers = box.result_buffers;
    if (!lay_out_box(params_, size_, is_complex_) || !place_images()) return HUGE_VAL;
    return share_sums();
  }

  bool place_images() {
    image_bytes_ = 0;
    for (int tensor = 0; tensor < 2; ++tensor) {
      BoxSide& side = params_.sides[tensor];
      if (!side.packed) continue;
      side.images = 1;
      for (const int number : axes_of(params_, tensor)) side.images *= params_.axes[number].tiles;
      if (side.images > max_positions || side.images * side.bytes > rooms_[tensor]) return false;
      side.images_offset = image_bytes_;
      image_bytes_ += round_up(side.images * side.bytes, workspace_alignment);
    }
    return image_bytes_ <= spec_.workspace_bytes;
  }

  // Chooses how many blocks share each sum, and returns the time that the product then takes.
  double share_sums() {
    const auto results = static_cast<Index>(bytes_[2]) / size_;
    const auto seconds_with = [&](Index wanted) {
      const Index length = ceil_div(params_.steps, wanted);
      params_.shares = {static_cast<std::uint32_t>(ceil_div(params_.steps, length)),
                        static_cast<std::uint32_t>(length), results};
      return boxed_seconds(params_, bytes_, size_, is_complex_);
    };
    const Index room = std::min(rooms_[2], spec_.workspace_bytes - image_bytes_);
    if (room == 0 || 2 * Index{params_.boxes} > most_waves * multiprocessors)
      return seconds_with(1);
    const Index most = std::min(room / (results * size_), params_.steps / least_steps_in_share);
    double least = HUGE_VAL;
    Shares best;
    for (Index waves = 1, last = 0; waves <= most_waves; ++waves) {
      const Index wanted =
          std::max<Index>(std::min(waves * multiprocessors / params_.boxes, most), 1);
      if (std::exchange(last, wanted) == wanted) continue;
      const double seconds = seconds_with(wanted);
      if (seconds >= least) break;
      least = seconds;
      best = params_.shares;
    }
    params_.shares = best;
    return least;
  }

  int volume(const Box& box, BoxAxis::Role role) const {
    int product = 1;
    for (int i = 0; i < params_.axis_count; ++i)
      product *= params_.axes[i].role == role ? box.tiles[i] : 1;
    return product;
  }

  // The least multiple of `unit` that cuts the axis into as few tiles as `wanted` does.
  int even_tile(int axis, int wanted, int unit) const {
    const auto extent = static_cast<unsigned>(params_.axes[axis].extent);
    const unsigned tiles = ((extent - 1) / std::clamp(wanted, 1, max_box_lines)) + 1;
    return static_cast<int>(std::min((((extent - 1) / tiles) + unit) & -unit, extent));
  }

  // Gives a role up to `wanted` positions, in the order of `tensor`.
  void fill(Box& box, BoxAxis::Role role, int tensor, int wanted) const {
    for (const int axis : axes_of(params_, tensor)) {
      if (params_.axes[axis].role != role) continue;
      const int room = std::min(wanted, max_box_lines) / (volume(box, role) / box.tiles[axis]);
      if (room > box.tiles[axis]) box.tiles[axis] = even_tile(axis, room, room % 4 == 0 ? 4 : 1);
    }
  }

  // A box with runs of this many bytes in the large tensors, and about this many results.
  Box guess(int run_bytes, int results) const {
    using enum BoxAxis::Role;
    Box box;
    for (int tensor = 0; tensor < 3; ++tensor) {
      const bool is_large = bytes_[tensor] * large_ratio > std::ranges::max(bytes_);
      int wanted = is_large ? run_bytes / size_ : 1;
      for (const int axis : axes_of(params_, tensor)) {
        if (wanted <= 1) break;
        const int extent = params_.axes[axis].extent;
        box.tiles[axis] = std::max(box.tiles[axis], std::min(wanted, extent));
        wanted = static_cast<int>(ceil_div(wanted, extent));
      }
    }
    const int area = std::max(results / std::min(volume(box, batch), results), 1);
    const int rows_in = bytes_[0] > bytes_[2] ? 0 : 2;
    fill(box, column, bytes_[1] > bytes_[2] ? 1 : 2,
         static_cast<int>(std::bit_floor(static_cast<unsigned>(std::sqrt(2 * area)))));
    const auto columns = static_cast<int>(round_up(volume(box, column), fragment_columns));
    fill(box, row, rows_in,
         static_cast<int>(
             std::bit_floor<unsigned>(std::min(area / columns, usual_lines / volume(box, batch)))));
    const int lines = volume(box, row) + volume(box, column);
    fill(
        box, batch, rows_in,
        std::min({multiplying_warps, usual_lines / lines, results / (volume(box, row) * columns)}));
    fill(box, term, 0, (usual_stage_bytes / size_ / lines / volume(box, batch)) & -fragment_terms);
    return box;
  }

  // Tries a few plain boxes. Only if none of those fits does it give up on runs.
  void begin() {
    const auto offer = [&](const Box& box) { keep_if_best(box, seconds_of(box)); };
    const int most_results = multiplying_warps * most_part_results / (is_complex_ ? 2 : 1);
    for (const int run_bytes : {256, 64, 32, 0}) {
      if (run_bytes == 0 && least_seconds_ < HUGE_VAL) break;
      for (const int part : {1, 2, 8}) {
        Box box = guess(run_bytes, most_results / part);
        offer(box);
        box.result_buffers = 0;
        if (part == 1) offer(box);
      }
    }
    for (int choice = 0; choice < 4; ++choice) offer(with_other(best_, choice));
  }

  // Changes the packing of a (0) or b (1), or the number of result buffers (2 and 3).
  static Box with_other(Box box, int choice) {
    if (choice < 2) {
      box.packed[choice] = !box.packed[choice];
    } else {
      box.result_buffers = (box.result_buffers + choice - 1) % 3;
    }
    return box;
  }

  int below(int count) { return static_cast<int>((std::uint64_t{random_()} * count) >> 31U); }

  // Scales one tile by a half to two, and mostly another to make up for it. Both are rounded to
  // multiples of 1, 2, 4 or 8.
  Box neighbour(Box box) {
    const int axis = below(params_.axis_count);
    const int before = box.tiles[axis];
    const int wanted = ((before * (2 + below(7))) + 3) / 4;
    box.tiles[axis] = even_tile(axis, wanted, before < 8 ? 1 : 1 << below(4));
    const int other = below(params_.axis_count);
    if (other != axis && below(3) > 0) {
      const int rest = box.tiles[other] * before / box.tiles[axis];
      box.tiles[other] = even_tile(other, rest, rest < 8 ? 1 : 1 << below(3));
    }
    return box;
  }

  // Simulated annealing.
  void wander(int trials) {
    Box current = best_;
    double current_seconds = least_seconds_;
    for (int left = trials, draws = 8 * trials; left > 0 && draws > 0; --draws) {
      Box box = neighbour(current);
      if (below(2) == 0) box = neighbour(box);
      if (below(8) == 0) box = with_other(box, below(4));
      if (box == current) continue;
      --left;
      const double seconds = seconds_of(box);
      if (seconds >= current_seconds * (1 + (first_tolerance * left / trials))) continue;
      current = box;
      current_seconds = seconds;
      keep_if_best(box, seconds);
    }
  }

  void keep_if_best(const Box& box, double seconds) {
    if (seconds >= least_seconds_) return;
    best_ = box;
    least_seconds_ = seconds;
  }

  // Boxes run together if they use the same or nearby memory of large tensors.
  void order_boxes() {
    const auto nearness = [&](int number) {
      const BoxAxis& axis = params_.axes[number];
      double total = 0;
      for (int tensor = 0; tensor < (axis.role == BoxAxis::term ? 2 : 3); ++tensor) {
        const Index distance = std::abs(axis.strides[tensor] * axis.tile);
        total += bytes_[tensor] / static_cast<double>((2 * sector_bytes) + distance);
      }
      return total;
    };
    const std::span order(params_.box_order, params_.axis_count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), nearness);
  }

  // Shares of a sum are written densely, in c's order.
  void make_c_dense() {
    Index stride = size_;
    for (const int number : axes_of(params_, 2)) {
      params_.axes[number].strides[2] = stride;
      stride *= params_.axes[number].extent;
    }
  }

  const KernelSpec& spec_;
  int size_;
  bool is_complex_;
  BoxedParams params_;
  std::array<Index, 3> rooms_;  // in the workspace: for the images of a and b, and for shares
  std::array<double, 3> bytes_{};
  Index image_bytes_ = 0;
  Box best_{};
  double least_seconds_ = HUGE_VAL;
  std::minstd_rand random_;
};

}  // namespace

std::optional<Route> search_boxes(const KernelSpec& spec, int trials) {
  return BoxSearch(spec).run(trials);
}

Index most_box_workspace(const KernelSpec& spec) {
  return room_for_images(spec, &Axis::a) + room_for_images(spec, &Axis::b) + room_for_shares(spec);
}

}  // namespace einfold::gpu
