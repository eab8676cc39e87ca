// Multiplies eigenvectors by the reflectors of bulge chasing.
//
// The reflectors of a few neighbouring sweeps, at one step down the band, form a block
// I - Y V^H. It is too small for BLAS, and V is a parallelogram. So narrow strips of the vectors
// are packed by rows, and the tile kernels multiply only where V and Y are not zero.
#include <cblas.h>

#include <algorithm>
#include <utility>

#include "base/eigh_sizes.h"
#include "base/parallel.h"
#include "device/cpu/blas_library.h"
#include "device/cpu/block_copy.h"
#include "device/cpu/dense.h"
#include "device/cpu/eigh.h"
#include "device/cpu/lapack.h"
#include "device/cpu/tile_kernels.h"

namespace einfold::cpu {
namespace {

// More sweeps in a block add flops, and fewer leave the second product too shallow.
constexpr Index block_sweeps = 16;

// A strip is packed once for the blocks of this many sweeps and of several steps. Those blocks take
// at most batch_bytes, or else one step.
constexpr Index batch_sweeps = 256;
constexpr Index batch_bytes = 2 * MiB;

template <class T>
class Unchaser {
 public:
  Unchaser(const DenseCall& call, int threads)
      : x_(call.operands[0]),
        reflectors_(call.operands[1]),
        width_(call.integers[0]),
        height_(round_up(width_ + block_sweeps - 1, max_tile_columns)),
        kernels_(tile_kernels(chosen_isa(), call.dtype())),
        strip_(max_tile_vectors * kernels_.vector_rows),
        threads_(static_cast<int>(std::min<Index>(threads, ceil_div(x_.columns, strip_)))) {
    for (Index i = 0; i < max_tile_vectors; ++i) vectors_[i].to = i * chosen_isa().vector_bytes;
    for (Index i = 0; i < max_tile_columns; ++i) rows_[i].to = i * strip_ * bytes;
  }

  // The last sweeps go first. A block must follow only those of later sweeps at steps up to its
  // own, and those of its own sweeps at earlier steps.
  void run() {
    const Index most_blocks = ceil_div(std::min(batch_sweeps, reflectors_.columns), block_sweeps);
    const Index steps = std::clamp<Index>(batch_bytes / (most_blocks * block_elements() * bytes), 1,
                                          ceil_div(x_.rows, width_));
    const Index window = (most_blocks * block_sweeps) + (steps * width_) + height_;
    factors_.resize(most_blocks * steps * block_elements());
    strips_.resize((threads_ * (block_sweeps + window) * strip_) + (line_bytes / bytes));
    for (Index begin = round_down(reflectors_.columns - 1, batch_sweeps); begin >= 0;
         begin -= batch_sweeps) {
      const Index last =
          round_down(std::min(begin + batch_sweeps, reflectors_.columns) - 1, block_sweeps);
      for (Index top = begin + 1; top < x_.rows; top += steps * width_) {
        blocks_.clear();
        for (Index step = 0; step < steps; ++step) {
          for (Index sweep = last; sweep >= begin; sweep -= block_sweeps) {
            const Index row = top + (step * width_) + (sweep - begin);
            if (row < x_.rows) blocks_.push_back({sweep, row});
          }
        }
        parallel_for(std::ssize(blocks_), threads_, [&](Index number, int) { prepare(number); });
        apply_blocks(top, window);
      }
    }
  }

 private:
  static constexpr Index bytes = sizeof(T);

  struct Block {
    Index sweep, row;  // the first of each
  };

  Index block_elements() const { return 2 * height_ * block_sweeps; }
  static std::byte* address(T* element) { return reinterpret_cast<std::byte*>(element); }

  // Stores conj(V) by rows, and then -Y by columns. With S the part of V^H V above the diagonal and
  // D = diag(tau), Y = V (I + D S)^-1 D.
  void prepare(Index number) {
    const auto [sweep, row] = blocks_[number];
    T* by_rows = &factors_[number * block_elements()];
    T* y = by_rows + (height_ * block_sweeps);
    std::fill_n(by_rows, block_elements(), T{});
    std::array<T, block_sweeps> tau{};
    for (Index j = 0; j < std::min({block_sweeps, reflectors_.columns - sweep, x_.rows - row});
         ++j) {
      const T* stored =
          reflectors_.member<T>(0) + row + j + ((sweep + j) * reflectors_.column_stride);
      tau[j] = stored[0];
      for (Index i = 0; i < std::min(width_, x_.rows - row - j); ++i) {
        const T value = i == 0 ? T{1} : stored[i];
        y[i + j + (j * height_)] = value;
        by_rows[((i + j) * block_sweeps) + j] = conjugate(value);
      }
    }
    std::array<T, block_sweeps * block_sweeps> gram{};
    const T one = 1;
    const T zero = 0;
    EINFOLD_CBLAS(gemm)(CblasColMajor, CblasNoTrans, CblasNoTrans, block_sweeps, block_sweeps,
                        height_, cblas_scalar(one), by_rows, block_sweeps, y, height_,
                        cblas_scalar(zero), gram.data(), block_sweeps);
    for (size_t i = 0; i < gram.size(); ++i) gram[i] *= tau[i % block_sweeps];
    EINFOLD_CBLAS(trsm)(CblasColMajor, CblasRight, CblasUpper, CblasNoTrans, CblasUnit, height_,
                        block_sweeps, cblas_scalar(one), gram.data(), block_sweeps, y, height_);
    for (Index j = 0; j < block_sweeps; ++j) {
      for (Index i = 0; i < height_; ++i) y[i + (j * height_)] *= -tau[j];
    }
  }

  // Applies blocks_ to the rows from `top` on, of which they reach at most `window`.
  void apply_blocks(Index top, Index window) {
    const Index end = std::ranges::max(blocks_, {}, &Block::row).row + width_ + block_sweeps - 1;
    const Index rows = std::min(end, x_.rows) - top;
    const auto copies_for = [&](Index columns) {
      const Isa& isa = chosen_isa();
      const Index stride = x_.column_stride;
      return std::pair(box_copy(isa, bytes, {{columns, stride, 0, 1}, {rows, 1, 0, strip_}}),
                       box_copy(isa, bytes, {{rows, strip_, 0, 1}, {columns, 1, 0, stride}}));
    };
    const Index strips = ceil_div(x_.columns, strip_);
    const Index last_columns = x_.columns - ((strips - 1) * strip_);
    const std::array copies{copies_for(std::min(strip_, x_.columns)), copies_for(last_columns)};
    const auto misalignment =
        static_cast<Index>(reinterpret_cast<std::uintptr_t>(strips_.data()) % line_bytes);
    T* aligned = strips_.data() + ((line_bytes - misalignment) / bytes);
    parallel_for(strips, threads_, [&](Index number, int thread) {
      const bool is_last = number + 1 == strips;
      const auto& [pack, unpack] = copies[is_last ? 1 : 0];
      T* projected = aligned + (thread * (block_sweeps + window) * strip_);
      T* strip = projected + (block_sweeps * strip_);
      T* home = x_.member<T>(0) + top + (number * strip_ * x_.column_stride);
      pack(address(home), address(strip));
      Lookahead next;
      if (threads_ == 1 && !is_last) {
        next = copies[number + 2 == strips ? 1 : 0].first.look_at(
            address(home + (strip_ * x_.column_stride)));
      }
      const size_t lines = (next.lines() / blocks_.size()) + 1;
      const Index vectors = ceil_div(is_last ? last_columns : strip_, kernels_.vector_rows);
      for (Index i = 0; i < std::ssize(blocks_); ++i) {
        next.request(lines);
        reflect(&factors_[i * block_elements()], strip + ((blocks_[i].row - top) * strip_),
                projected, vectors);
      }
      unpack(address(strip), address(home));
    });
  }

  // x -= Y (V^H x), for packed rows. Column j of V starts in row j, and that of Y ends with V's.
  void reflect(T* by_rows, T* x, T* projected, Index vectors) const {
    const Index count = kernels_.columns;
    const TileFunction multiply = kernels_.multiply[vectors - 1][count - 1];
    for (Index j = 0; j < block_sweeps; j += count) {
      multiply({width_ + count - 1, address(x + (j * strip_)), strip_ * bytes,
                address(by_rows + (j * (block_sweeps + 1))), block_sweeps * bytes,
                address(projected + (j * strip_)), vectors_.data(), rows_.data(), false});
    }
    T* y = by_rows + (height_ * block_sweeps);
    for (Index i = 0; i < width_ + block_sweeps - 1; i += count) {
      const Index j = std::max<Index>(i + 1 - width_, 0);
      multiply({block_sweeps - j, address(projected + (j * strip_)), strip_ * bytes,
                address(y + i + (j * height_)), height_ * bytes, address(x + (i * strip_)),
                vectors_.data(), rows_.data(), true});
    }
  }

  DenseOperand x_, reflectors_;
  Index width_;   // of the band
  Index height_;  // of a block, in whole tiles
  const TileKernels& kernels_;
  Index strip_;  // its columns
  int threads_;
  std::array<Move, max_tile_vectors> vectors_{};
  std::array<Move, max_tile_columns> rows_{};
  std::vector<Block> blocks_;
  std::vector<T> factors_;
  std::vector<T> strips_;  // for each thread, V^H x and then its strip
};

// Making a block costs as much as applying its reflectors to this many columns, one at a time.
constexpr Index least_columns_for_blocks = 8;

// One reflector at a time, to strips of the columns.
template <class T>
void reflect_singly(const DenseCall& call, int threads) {
  const DenseOperand& x = call.operands[0];
  const DenseOperand& reflectors = call.operands[1];
  const Index width = call.integers[0];
  const bool is_adjoint = call.integers[2] != 0;
  const Index strip = std::min<Index>(ceil_div(x.columns, threads), full_band);
  parallel_for(ceil_div(x.columns, strip), threads, [&](Index number, int) {
    T* columns = x.member<T>(0) + (number * strip * x.column_stride);
    std::array<T, full_band> v{};
    std::array<T, full_band> work{};
    for (Index step = 0; step < reflectors.columns; ++step) {
      const Index sweep = is_adjoint ? step : reflectors.columns - 1 - step;
      for (Index row = sweep + 1; row < x.rows; row += width) {
        const Index rows = std::min(width, x.rows - row);
        std::copy_n(reflectors.member<T>(0) + row + (sweep * reflectors.column_stride), rows,
                    v.begin());
        const T tau = std::exchange(v[0], T{1});
        EINFOLD_LAPACK(larfx)(
            LAPACK_COL_MAJOR, 'L', rows, std::min(strip, x.columns - (number * strip)), v.data(),
            is_adjoint ? conjugate(tau) : tau, columns + row, blas_form(x).leading, work.data());
      }
    }
  });
}

}  // namespace

void run_unchase(const DenseCall& call) {
  const BlasLease lease(call.threads);
  visit_blas_type(call.dtype(), [&]<class T>(T) {
    if (call.integers[2] != 0 || call.operands[0].columns < least_columns_for_blocks)
      return reflect_singly<T>(call, lease.threads());
    Unchaser<T>(call, lease.threads()).run();
  });
}

}  // namespace einfold::cpu
