#include "device/cpu/blas_product.h"

#include "base/parallel.h"
#include "device/cpu/arithmetic.h"
#include "device/cpu/blas.h"

namespace einfold::cpu {
namespace {

// Pieces are whole multiples of BLAS's register tiles.
constexpr Index piece_unit = 16;

template <class T>
class BlasProduct {
 public:
  explicit BlasProduct(const KernelSpec& spec)
      : form_(find_gemm_form(spec.axes)),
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
    if (matrices_ * pieces_ * terms_ == 1) {
      return gemm(form_, form_.m, form_.n, a, b, c, args.accumulate != 0);
    }
    parallel_for(matrices_ * pieces_, threads_, [&](Index task, int) {
      const Offsets at = *Odometer(form_.independent, task / pieces_);
      const Index row = task % row_pieces_ * piece_m_;
      const Index column = task % pieces_ / row_pieces_ * piece_n_;
      const T* a_piece = a + at.a + (row * (form_.transpose_a ? form_.lda : 1));
      const T* b_piece = b + at.b + (column * (form_.transpose_b ? 1 : form_.ldb));
      Odometer term(form_.summed);
      for (Index i = 0; i < terms_; ++i, term.advance()) {
        gemm(form_, std::min(piece_m_, form_.m - row), std::min(piece_n_, form_.n - column),
             a_piece + term->a, b_piece + term->b, c + at.c + row + (column * form_.ldc),
             i > 0 || args.accumulate != 0);
      }
    });
  }

 private:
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

Routine make_blas_product(const KernelSpec& spec) {
  return visit_dtype(spec.input_type, [&]<class T>(T) -> Routine {
    if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
      return BlasProduct<T>(spec);
    } else {
      fail_internal("BLAS has no ", name_of(spec.input_type));
    }
  });
}

}  // namespace einfold::cpu
