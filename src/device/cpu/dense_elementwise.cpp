// The helpers of base/dense.h that touch each element once.
#include <algorithm>
#include <bit>
#include <mutex>
#include <span>

#include "base/parallel.h"
#include "base/safe_range.h"
#include "device/cpu/dense.h"

namespace einfold::cpu {
namespace {

// Rows are taken this many at a time, so that a transposed operand's lines stay in the cache.
constexpr Index band_rows = 512;

// Calls visit(column, first row, end row) for the runs of `part`, in one share of the matrix.
template <class Visit>
void for_each_run(const DenseOperand& shape, Part part, Index share, Index shares, Index band,
                  const Visit& visit) {
  const bool by_rows = shape.rows > 8 * shape.columns;
  const auto edge = [&](Index extent, bool is_shared, Index next) {
    return is_shared ? share_begin(extent, shares, share + next) : extent * next;
  };
  const Index bottom = edge(shape.rows, by_rows, 1);
  const Index left = edge(shape.columns, !by_rows, 0);
  const Index right = edge(shape.columns, !by_rows, 1);
  for (Index top = edge(shape.rows, by_rows, 0); top < bottom; top += band) {
    for (Index j = left; j < right; ++j) {
      Index begin = top;
      Index end = std::min(top + band, bottom);
      if (part == Part::lower) begin = std::max(begin, j);
      if (part == Part::below) begin = std::max(begin, j + 1);
      if (part == Part::upper) end = std::min(end, j + 1);
      if (part == Part::above) end = std::min(end, j);
      if (begin < end) visit(j, begin, end);
    }
  }
}

Index shares_for(int threads) { return threads == 1 ? 1 : Index{8} * threads; }

template <class T>
T element(const DenseOperand& operand, Index member, Index i, Index j) {
  const Index at = (i * operand.row_stride) + (j * operand.column_stride);
  if constexpr (is_complex<T>) {
    if (operand.dtype < DType::complex64) return operand.member<RealOf<T>>(member)[at];
    if (operand.conjugated) return std::conj(operand.member<T>(member)[at]);
  }
  return operand.member<T>(member)[at];
}

template <class T>
void combine(const DenseCall& call, Index member, int threads) {
  const DenseOperand& c = call.operands[0];
  const DenseOperand& a = call.operands[1];
  const DenseOperand& b = call.operands[2];
  const T alpha = scalar_as<T>(call.alpha);
  const T beta = scalar_as<T>(call.beta);
  const auto run = [&](Index j, Index begin, Index end) {
    T* column = c.member<T>(member) + (j * c.column_stride);
    if (a.rows == 0 && beta == T{} && c.row_stride == 1) {
      // The C library clears lines without reading them first.
      const auto bytes = std::as_writable_bytes(std::span(column + begin, column + end));
      if (alpha == T{}) return std::fill(bytes.data(), bytes.data() + bytes.size(), std::byte{0});
      return std::fill(column + begin, column + end, alpha);
    }
    for (Index i = begin; i < end; ++i) {
      T value = a.rows == 0 ? alpha : alpha * element<T>(a, member, i, j);
      if (b.rows > 0) value *= element<T>(b, member, i, j);
      T& target = column[i * c.row_stride];
      target = beta == T{} ? value : value + (beta * target);
    }
  };
  const Index shares = shares_for(threads);
  const Index band = std::abs(a.row_stride) > 1 ? band_rows : c.rows;
  parallel_for(shares, threads,
               [&](Index share, int) { for_each_run(c, call.part, share, shares, band, run); });
}

// Separate running results let the compiler use vectors.
struct Sizes {
  static constexpr Index lanes = 8;
  std::array<double, lanes> largest{}, squares{};

  template <class Real>
  void take(const Real* values, Index count, Index stride, double factor) {
    const auto step = [&](Index lane, Index i) {
      const double size = std::abs(values[i] * factor);
      largest[lane] = size > largest[lane] ? size : largest[lane];
      squares[lane] += size * size;
    };
    Index i = 0;
    for (; stride == 1 && i + lanes <= count; i += lanes) {
      for (Index lane = 0; lane < lanes; ++lane) step(lane, i + lane);
    }
    for (; i < count; ++i) step(0, i * stride);
  }

  // Squares cannot cancel, so their sum is NaN only if an element is.
  void add_to(double* sizes) const {
    for (Index lane = 0; lane < lanes; ++lane) {
      sizes[0] = std::isnan(squares[lane]) ? HUGE_VAL : std::max(sizes[0], largest[lane]);
      sizes[1] += squares[lane];
    }
  }
};

template <class T>
void measure(const DenseCall& call, Index member, int threads) {
  const DenseOperand& a = call.operands[1];
  constexpr Index parts = is_complex<T> ? 2 : 1;
  const Index shares = shares_for(threads);
  std::mutex mutex;
  parallel_for(shares, threads, [&](Index share, int) {
    Sizes sizes;
    for_each_run(a, call.part, share, shares, a.rows, [&](Index j, Index begin, Index end) {
      const auto* first = reinterpret_cast<const RealOf<T>*>(
          a.member<T>(member) + (begin * a.row_stride) + (j * a.column_stride));
      if (a.row_stride == 1) return sizes.take(first, (end - begin) * parts, 1, call.alpha[0]);
      for (Index part = 0; part < parts; ++part) {
        sizes.take(first + part, end - begin, a.row_stride * parts, call.alpha[0]);
      }
    });
    const std::scoped_lock lock(mutex);
    sizes.add_to(call.operands[0].member<double>(member));
  });
}

template <class T>
void swap_rows(const DenseCall& call, Index member, int threads) {
  const DenseOperand& a = call.operands[0];
  const Index* pivots = call.operands[1].member<Index>(member);
  parallel_for(a.columns, threads, [&](Index j, int) {
    T* column = a.member<T>(member) + (j * a.column_stride);
    for (Index i = 0; i < call.operands[1].rows; ++i) {
      std::swap(column[i * a.row_stride], column[(pivots[i] - 1) * a.row_stride]);
    }
  });
}

// Dense::admit, which on the CPU only the simulated GPUs use.
template <class T>
void admit(const DenseCall& call, Index member) {
  const DenseOperand& c = call.operands[0];
  const DenseOperand& flaws = call.operands[2];
  const DenseOperand& pivots = call.operands[3];
  const auto at = [&](Index i, Index j) -> T& {
    return c.member<T>(member)[(i * c.row_stride) + (j * c.column_stride)];
  };
  bool is_flawed = false;
  double largest = 0;
  for_each_run(c, call.part, 0, 1, c.rows, [&](Index j, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const T value = element<T>(call.operands[1], member, i, j);
      const bool passes =
          flaws.rows == 0 || (std::isfinite(std::real(value)) && std::isfinite(std::imag(value)));
      at(i, j) = passes ? value : T{};
      is_flawed = is_flawed || !passes;
      largest =
          std::max<double>({largest, std::abs(std::real(at(i, j))), std::abs(std::imag(at(i, j)))});
    }
  });
  if (flaws.rows > 0) {
    auto* marks = flaws.member<std::int32_t>(member);
    const bool is_a = call.integers[0] == 0;
    if (is_a) std::fill_n(marks, flaws.rows, 0);
    if (marks[0] == 0 && is_flawed) marks[0] = is_a ? a_not_finite : b_not_finite;
    const auto upper_half = static_cast<std::int32_t>(std::bit_cast<Index>(largest) >> 32);
    marks[is_a ? 1 : 2] = largest > 0 ? upper_half | exponent_only : 0;
  }
  for (Index step = 0; step < pivots.rows; ++step) {
    const Index k = call.right ? pivots.rows - 1 - step : step;
    const Index other = pivots.member<Index>(member)[k] - 1;
    for (Index i = 0; i < c.rows && call.right; ++i) std::swap(at(i, k), at(i, other));
    for (Index j = 0; j < c.columns && !call.right; ++j) std::swap(at(k, j), at(other, j));
  }
}

}  // namespace

void run_elementwise(const DenseCall& call, Index member, int threads) {
  const size_t lead = call.routine == Dense::measure ? 1 : 0;
  visit_blas_type(call.operands[lead].dtype, [&]<class T>(T) {
    if (call.routine == Dense::swap_rows) return swap_rows<T>(call, member, threads);
    if (call.routine == Dense::admit) return admit<T>(call, member);
    (lead == 0 ? combine<T> : measure<T>)(with_dense_rows(call, lead), member, threads);
  });
}

}  // namespace einfold::cpu
