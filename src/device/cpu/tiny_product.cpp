#include "device/cpu/tiny_product.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "device/cpu/tile_kernels.h"

namespace einfold::cpu {
namespace {

// Measured on Zen 4: beyond this many moves, a prepared packed product is a microsecond faster.
constexpr Index most_tiny_moves = 3072;

// A longer sum is more exact in the packed product's blocks.
constexpr Index most_tiny_terms = 256;

constexpr Index tiny_buffer_bytes = 32 * KiB;

// Gathers a and b into dense matrices, multiplies those into a third, and scatters that to c.
class TinyProduct {
 public:
  explicit TinyProduct(const KernelSpec& spec)
      : isa_(&chosen_isa()),
        kernels_(&tile_kernels(*isa_, spec.input_type)),
        bytes_(size_of(spec.input_type)) {
    Groups groups = group_axes(spec.axes);
    swapped_ = volume_of(groups.n) > volume_of(groups.m);  // vectors run along the longer side
    if (swapped_) std::swap(groups.m, groups.n);
    const StrideOf a = swapped_ ? &Axis::b : &Axis::a;
    const StrideOf b = swapped_ ? &Axis::a : &Axis::b;
    batch_ = std::move(groups.batch);
    m_ = volume_of(groups.m);
    n_ = volume_of(groups.n);
    k_ = volume_of(groups.k);
    height_ = round_up(m_, kernels_->vector_rows);

    moves_.reserve(height_ + m_ + (2 * (n_ + k_)));
    add_moves(groups.m, a, bytes_);
    // Stale bytes in a vector's spare lanes could be subnormal numbers, which are slow.
    for (Index row = m_; row < height_; ++row) moves_.push_back({0, row * bytes_});
    add_moves(groups.k, a, height_ * bytes_);
    add_moves(groups.n, b, bytes_);
    add_moves(groups.k, b, n_ * bytes_);
    add_moves(groups.m, &Axis::c, bytes_);
    add_moves(groups.n, &Axis::c, height_ * bytes_);
  }

  void operator()(const einfold_kernel_args& args) const {
    std::span<const Move> rest = moves_;
    const auto take = [&](Index count) {
      return std::exchange(rest, rest.subspan(count)).first(count);
    };
    const MoveLists from_a{take(height_), take(k_)};
    const MoveLists from_b{take(n_), take(k_)};
    const MoveLists to_c{take(m_), take(n_)};
    const int size = std::countr_zero(static_cast<size_t>(bytes_));
    const MoveFunction copy = isa_->copy[size];
    const MoveFunction write = args.accumulate != 0 ? kernels_->add[size] : copy;

    alignas(line_bytes) std::array<std::byte, tiny_buffer_bytes> buffer;
    std::byte* dense_a = buffer.data();
    std::byte* dense_c = dense_a + (height_ * k_ * bytes_);
    std::byte* dense_b = dense_c + (height_ * n_ * bytes_);
    Odometer at(batch_);
    for (Index left = volume_of(batch_); left > 0; --left, at.advance()) {
      const auto* a = static_cast<const std::byte*>(args.a) + (at->a * bytes_);
      const auto* b = static_cast<const std::byte*>(args.b) + (at->b * bytes_);
      copy(swapped_ ? b : a, dense_a, from_a);
      copy(swapped_ ? a : b, dense_b, from_b);
      multiply(dense_a, dense_b, dense_c);
      write(dense_c, static_cast<std::byte*>(args.c) + (at->c * bytes_), to_c);
    }
  }

 private:
  // Between the positions of `axes` in a tensor, and dense ones that are `step` bytes apart.
  void add_moves(const Axes& axes, StrideOf tensor, Index step) {
    const size_t first = moves_.size();
    moves_.emplace_back();
    const auto [strided, dense] =
        tensor == &Axis::c ? std::pair(&Move::to, &Move::from) : std::pair(&Move::from, &Move::to);
    for (const Axis& axis : axes) {
      // Each further position of an axis repeats the moves of the axes before it.
      const Index count = std::ssize(moves_) - static_cast<Index>(first);
      Move shift;
      shift.*strided = axis.*tensor * bytes_;
      shift.*dense = count * step;
      for (size_t i = first; i < first + (count * (axis.extent - 1)); ++i)
        moves_.push_back({moves_[i].from + shift.from, moves_[i].to + shift.to});
    }
  }

  void multiply(const std::byte* a, const std::byte* b, std::byte* c) const {
    const Index step = height_ * bytes_;
    const Index vector_bytes = kernels_->vector_rows * bytes_;
    std::array<Move, max_tile_vectors> vectors;
    std::array<Move, max_tile_columns> columns;
    for (Index i = 0; i < max_tile_vectors; ++i) vectors[i].to = i * vector_bytes;
    for (Index j = 0; j < max_tile_columns; ++j) columns[j].to = j * step;
    for (Index top = 0; top < step; top += max_tile_vectors * vector_bytes) {
      const auto& by_width =
          kernels_->multiply[std::min<Index>((step - top) / vector_bytes, max_tile_vectors) - 1];
      for (Index j = 0; j < n_; j += kernels_->columns) {
        by_width[std::min(kernels_->columns, n_ - j) - 1]({k_, a + top, step, b + (j * bytes_),
                                                           n_ * bytes_, c + top + (j * step),
                                                           vectors.data(), columns.data(), false});
      }
    }
  }

  const Isa* isa_;
  const TileKernels* kernels_;
  Index bytes_;
  bool swapped_;
  Index m_, n_, k_;
  Index height_;  // m in whole vectors
  Axes batch_;
  std::vector<Move> moves_;
};

}  // namespace

bool is_tiny_product(DType dtype, Index batch, Index m, Index n, Index k) {
  if (k > most_tiny_terms || std::max({batch, m, n}) > most_tiny_moves) return false;
  const Index height = round_up(std::max(m, n), max_vector_bytes / size_of(dtype));
  const Index elements = ((height + k) * std::min(m, n)) + (height * k);
  return batch * elements <= most_tiny_moves && elements * size_of(dtype) <= tiny_buffer_bytes;
}

Routine make_tiny_product(const KernelSpec& spec) { return TinyProduct(spec); }

}  // namespace einfold::cpu
