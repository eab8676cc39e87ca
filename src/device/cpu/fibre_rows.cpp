#include <cstdlib>

#include "device/cpu/fibre_part.h"
#include "device/cpu/tile_kernels.h"

namespace einfold::cpu {
namespace {

// The offsets of this many children and parents are found at once, and stay in the L1 cache.
constexpr Index batch_children = 512;
constexpr Index batch_parents = 256;

// A longer row is summed in pieces, so that its total does not swallow its terms.
constexpr Index longest_summed_row = 4096;

// Removes the axis along which the loops gain most: a long one, that is contiguous in the operands.
Axis take_row(Axes& axes) {
  const auto worth = [](const Axis& axis) {
    const Index stride = std::max(std::abs(axis.a), std::abs(axis.b));
    const bool is_contiguous = stride == 1 && axis.a >= 0 && axis.b >= 0;
    return std::tuple(is_contiguous ? std::min<Index>(axis.extent, 32) : 0,
                      is_contiguous && axis.c == 1, -stride);
  };
  const auto best = std::ranges::max_element(axes, {}, worth);
  if (best == axes.end()) return {1, 0, 0, 1};
  const Axis row = *best;
  axes.erase(best);
  return row;
}

class FibreRows {
 public:
  explicit FibreRows(const FibreProduct& product) : product_(product) {
    Axes others = product.axes;
    row_ = take_row(others);
    for (const Axis& axis : others) (axis.c == 0 ? summed_ : kept_).push_back(axis);
    // The loops take the row from a, and one element from b.
    swapped_ = row_.a == 0 && product.b != nullptr;
    if (swapped_) std::swap(row_.a, row_.b);
    const Factor by = row_.b == 0 ? Factor::element : Factor::row;
    const TileKernels& kernels = tile_kernels(chosen_isa(), product.dtype);
    function_ = (row_.c == 0 ? kernels.sum_fibres : kernels.add_fibres)
                    .at(static_cast<size_t>(product.b == nullptr ? Factor::none : by));
  }

  // `ends` count from the child `first`.
  void multiply(Index first_parent, Index first, std::span<const Index> ends, bool overwrite) {
    const auto children = static_cast<size_t>(ends.back());
    const DType type = product_.index_type;
    for (; listed_ < children; ++listed_)
      in_a_[listed_] = static_cast<Index>(listed_) * product_.a_stride;
    find_offsets(product_.in_b, type, first, {in_b_.data(), children});
    find_offsets(product_.in_c, type, first_parent, {in_c_.data(), ends.size()});
    Fibres fibres{.ends = ends,
                  .in_a = swapped_ ? in_b_.data() : in_a_.data(),
                  .in_b = swapped_ ? in_a_.data() : in_b_.data(),
                  .in_c = in_c_.data(),
                  .row = row_};
    const Index piece = row_.c == 0 ? longest_summed_row : row_.extent;
    Odometer kept(kept_);
    for (Index left = volume_of(kept_); left > 0; --left, kept.advance()) {
      fibres.overwrite = overwrite;
      Odometer summed(summed_);
      for (Index terms = volume_of(summed_); terms > 0; --terms, summed.advance()) {
        for (Index i = 0; i < row_.extent; i += piece) {
          aim(fibres,
              {(first * product_.a_stride) + kept->a + summed->a, kept->b + summed->b, kept->c}, i);
          fibres.row.extent = std::min(piece, row_.extent - i);
          function_(fibres);
          fibres.overwrite = false;
        }
      }
    }
  }

 private:
  void aim(Fibres& fibres, const Offsets& at, Index along_row) const {
    const auto* a = static_cast<const std::byte*>(product_.a) + (at.a * bytes_);
    const auto* b =
        product_.b == nullptr ? a : static_cast<const std::byte*>(product_.b) + (at.b * bytes_);
    fibres.a = (swapped_ ? b : a) + (along_row * row_.a * bytes_);
    fibres.b = (swapped_ ? a : b) + (along_row * row_.b * bytes_);
    fibres.c = static_cast<std::byte*>(product_.c) + (at.c * bytes_);
  }

  const FibreProduct& product_;
  Index bytes_ = size_of(product_.dtype);
  Axis row_{};
  Axes kept_, summed_;
  bool swapped_;
  FibreFunction function_;
  std::array<Index, batch_children> in_a_, in_b_;
  size_t listed_ = 0;  // of in_a_, which is the same for every batch
  std::array<Index, batch_parents> in_c_;
};

template <class I, bool Adds>
void list_offsets(const Coordinate& coordinate, Index first, std::span<Index> offsets) {
  const I* indices = static_cast<const I*>(coordinate.indices) + first;
  const Index origin = coordinate.origin;
  const Index stride = coordinate.stride;
  const size_t count = offsets.size();
#pragma GCC unroll 4
  for (size_t i = 0; i < count; ++i)
    offsets[i] = (Adds ? offsets[i] : 0) + ((indices[i] - origin) * stride);
}

}  // namespace

void find_offsets(const Addressing& addressing, DType index_type, Index first,
                  std::span<Index> offsets) {
  const Index stride = addressing.stride;
  bool adds = stride != 0 || addressing.count == 0;
  for (Index i = 0; adds && i < std::ssize(offsets); ++i) offsets[i] = (first + i) * stride;
  for (const Coordinate& coordinate : std::span(addressing.coordinates.data(), addressing.count)) {
    const auto narrow = adds ? list_offsets<std::int32_t, true> : list_offsets<std::int32_t, false>;
    const auto wide = adds ? list_offsets<Index, true> : list_offsets<Index, false>;
    (index_type == DType::int32 ? narrow : wide)(coordinate, first, offsets);
    adds = true;
  }
}

void multiply_fibre_rows(const FibrePart& part) {
  FibreRows rows(part.product);
  const bool overwrite = !part.product.accumulate;
  std::array<Index, batch_parents> ends;
  for (Index parent = part.first_parent; parent < part.end_parent;) {
    const Index first = part.start(parent);
    const auto most = static_cast<size_t>(std::min(batch_parents, part.end_parent - parent));
    size_t count = 0;
    for (; count < most; ++count) {
      ends[count] = part.start(parent + static_cast<Index>(count) + 1) - first;
      if (ends[count] > batch_children) break;
    }
    if (count > 0) {
      rows.multiply(parent, first, {ends.data(), count}, overwrite);
      parent += static_cast<Index>(count);
      continue;
    }
    for (Index done = 0; done < ends[0]; done += batch_children) {
      const Index some = std::min(batch_children, ends[0] - done);
      rows.multiply(parent, first + done, {&some, 1}, overwrite && done == 0);
    }
    ++parent;
  }
}

}  // namespace einfold::cpu
