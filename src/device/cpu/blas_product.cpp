#include "device/cpu/blas_product.h"

#include "base/parallel.h"
#include "device/cpu/arithmetic.h"
#include "device/cpu/blas.h"

namespace einfold::cpu {
namespace {

// Pieces are whole multiples of BLAS's register tiles.
constexpr Index piece_unit = 16;

// With a vector or a small result, BLAS keeps one running sum for each element of the result, or
// dozens if the terms are adjacent. Single precision is therefore summed in blocks of terms.
constexpr Index short_block_terms = 128;
constexpr Index adjacent_block_bytes = 4096;
constexpr Index block_results = 2048;

// With more results than this, blocks are as long as the packed product's.
constexpr Index tiny_results = 32;
constexpr Index packed_block_terms = 256;

// BLAS packs a long sum with more results than this, and then forms blocks itself.
constexpr Index small_results = 512;

// The most terms to give BLAS at once.
template <class T>
Index blas_block_terms(const GemmForm& form) {
  if (std::min(form.m, form.n) == 1) {
    const bool adjacent = form.n == 1 ? form.transpose_a : !form.transpose_b;
    return adjacent ? adjacent_block_bytes / Index{sizeof(T)} : short_block_terms;
  }
  if (form.m * form.n > small_results) return form.k;
  return form.m * form.n > tiny_results ? packed_block_terms : short_block_terms;
}

// gemm() in blocks of terms, which are added in double precision.
template <class T>
void blocked_gemm(const GemmForm& form, Index m, Index n, const T* a, const T* b, T* c,
                  bool accumulate) {
  const Index block = blas_block_terms<T>(form);
  Buffer<T, block_results> sum_buffer;
  Buffer<Total<T>, block_results> total_buffer;
  T* sums = sum_buffer.data();
  Total<T>* totals = total_buffer.data();
  GemmForm part = form;
  part.ldc = m;
  for (Index j = 0; j < n; ++j) {
    for (Index i = 0; i < m; ++i) totals[i + (j * m)] = accumulate ? c[i + (j * form.ldc)] : T{};
  }
  for (Index term = 0; term < form.k; term += block) {
    part.k = std::min(block, form.k - term);
    gemm(part, m, n, a + (term * (form.transpose_a ? 1 : form.lda)),
         b + (term * (form.transpose_b ? form.ldb : 1)), sums, false);
    for (Index i = 0; i < m * n; ++i) totals[i] += Total<T>(sums[i]);
  }
  for (Index j = 0; j < n; ++j) {
    for (Index i = 0; i < m; ++i) c[i + (j * form.ldc)] = static_cast<T>(totals[i + (j * m)]);
  }
}

template <class T>
class BlasProduct {
 public:
  BlasProduct(const KernelSpec& spec, GemmForm form)
      : form_(std::move(form)),
        threads_(threads_for(volume_of(spec.axes), multiplication_grain, spec.threads)),
        matrices_(volume_of(form_.independent)),
        terms_(volume_of(form_.summed)) {
    // With few matrices each is cut up, as squarely as possible: every piece packs its inputs.
    const Index pieces = matrices_ >= Index{4} * threads_ ? 1 : threads_;
    Index row_pieces = 1;
    const auto perimeter = [&](Index rows) { return (form_.m / rows) + (form_.n * rows / pieces); };
    for (Index rows = 2; rows <= pieces; ++rows) {
      if (pieces % rows == 0 && perimeter(rows) < perimeter(row_pieces)) row_pieces = rows;
    }
    piece_m_ = round_up(ceil_div(form_.m, row_pieces), piece_unit);
    piece_n_ = round_up(ceil_div(form_.n, pieces / row_pieces), piece_unit);
    row_pieces_ = ceil_div(form_.m, piece_m_);
    pieces_ = row_pieces_ * ceil_div(form_.n, piece_n_);
  }

  void operator()(const einfold_kernel_args& args) const {
    const auto* a = static_cast<const T*>(form_.swapped ? args.b : args.a);
    const auto* b = static_cast<const T*>(form_.swapped ? args.a : args.b);
    auto* c = static_cast<T*>(args.c);
    const BlasLease lease(threads_);
    if (matrices_ * pieces_ * terms_ == 1) {
      return multiply(form_.m, form_.n, a, b, c, args.accumulate != 0);
    }
    parallel_for(matrices_ * pieces_, lease.threads(), [&](Index task, int) {
      const Offsets at = *Odometer(form_.independent, task / pieces_);
      const Index row = task % row_pieces_ * piece_m_;
      const Index column = task % pieces_ / row_pieces_ * piece_n_;
      const T* a_piece = row_of(a + at.a, row);
      const T* b_piece = column_of(b + at.b, column);
      Odometer term(form_.summed);
      for (Index i = 0; i < terms_; ++i, term.advance()) {
        multiply(std::min(piece_m_, form_.m - row), std::min(piece_n_, form_.n - column),
                 a_piece + term->a, b_piece + term->b, c + at.c + row + (column * form_.ldc),
                 i > 0 || args.accumulate != 0);
      }
    });
  }

 private:
  const T* row_of(const T* a, Index row) const {
    return a + (row * (form_.transpose_a ? form_.lda : 1));
  }
  const T* column_of(const T* b, Index column) const {
    return b + (column * (form_.transpose_b ? 1 : form_.ldb));
  }

  void multiply(Index m, Index n, const T* a, const T* b, T* c, bool accumulate) const {
    // BLAS adds the terms of a product with a vector straight to c, which may be much larger.
    const bool adds_terms = accumulate && std::min(form_.m, form_.n) == 1 && form_.k > 1;
    if (std::is_same_v<T, Total<T>> || (form_.k <= blas_block_terms<T>(form_) && !adds_terms)) {
      return gemm(form_, m, n, a, b, c, accumulate);
    }
    for (Index row = 0; row < m; row += block_results) {
      for (Index column = 0; column < n; column += block_results) {
        blocked_gemm(form_, std::min(block_results, m - row), std::min(block_results, n - column),
                     row_of(a, row), column_of(b, column), c + row + (column * form_.ldc),
                     accumulate);
      }
    }
  }

  GemmForm form_;
  int threads_;
  Index matrices_;
  Index terms_;
  Index piece_m_ = 0;
  Index piece_n_ = 0;
  Index row_pieces_ = 0;
  Index pieces_ = 0;
};

}  // namespace

Routine make_blas_product(const KernelSpec& spec, GemmForm form) {
  return visit_dtype(spec.input_type, [&]<class T>(T) -> Routine {
    if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
      return BlasProduct<T>(spec, std::move(form));
    } else {
      fail_internal("BLAS has no ", name_of(spec.input_type));
    }
  });
}

}  // namespace einfold::cpu
