// Dense factorizations of any size under a memory budget, with NumPy's conventions:
//
//   linalg::run({linalg::Operation::eigh}, {input_file("a.npy")}, {w, output_file("v.npy")});
//
// linalg.h lists each operation's operands and results. Failures throw einfold::Error.
#pragma once

#include <complex>
#include <optional>
#include <utility>

#include "einfold/einfold.hpp"
#include "einfold/linalg.h"

namespace einfold::linalg {

enum class Operation : std::uint8_t {
  eigh = EINFOLD_EIGH,
  eigvalsh = EINFOLD_EIGVALSH,
  svd = EINFOLD_SVD,
  svdvals = EINFOLD_SVDVALS,
  qr = EINFOLD_QR,
  qr_r = EINFOLD_QR_R,
  cholesky = EINFOLD_CHOLESKY,
  solve = EINFOLD_SOLVE,
  lstsq = EINFOLD_LSTSQ,
  inv = EINFOLD_INV,
  pinv = EINFOLD_PINV,
  solve_positive = EINFOLD_SOLVE_POSITIVE,
  solve_triangular = EINFOLD_SOLVE_TRIANGULAR,
  det = EINFOLD_DET,
  slogdet = EINFOLD_SLOGDET,
  eigh_apply = EINFOLD_EIGH_APPLY,
};

enum class Transpose : std::uint8_t { none, transpose, adjoint };

// Sets values[i] to f(w[i]), for all of one matrix's ascending eigenvalues. It is called on the
// caller's thread, and may throw. Complex values need a complex result.
using SpectralFunction =
    std::function<void(std::span<const double> w, std::span<std::complex<double>> values)>;

// A function by its name and numbers. With r = |w / w[last]|:
//
//   power:P          w^P
//   exp:T, exp:T,U   exp(T w), or exp((T + iU) w)
//   pinv:CUT,SMOOTH  1 / w / (1 + (SMOOTH / r)^6) where r > CUT, and 0 elsewhere
EINFOLD_API SpectralFunction spectral_function(std::string_view text);

struct Problem {
  Operation operation = Operation::eigh;

  // Of a Hermitian or triangular operand, the upper triangle is read. cholesky then gives U.
  bool upper = false;

  // svd gives square u and vh, and qr a square q with an r of m rows.
  bool full = false;

  // A member that fails gets NaN in place of an error, and one more result holds each member's
  // status as an int32.
  bool with_status = false;

  // The first and the last eigenvalue or singular value wanted, in their order and counted from 0.
  std::optional<std::pair<std::int64_t, std::int64_t>> subset{};

  // lstsq and pinv drop singular values up to this times the largest. By default they drop those
  // that rounding explains. A negative value means half of float64's epsilon.
  std::optional<double> rcond{};

  // solve_triangular solves with that form of a, and may take its diagonal for ones.
  Transpose transpose = Transpose::none;
  bool unit_diagonal = false;

  // For eigh_apply. Only a run needs it.
  SpectralFunction function{};
};

// The results' types and shapes, on the GPU of the operands if they have one, with no data. Any
// strides will do for a run, and these are the best.
EINFOLD_API std::vector<Tensor> describe_results(const Problem& problem,
                                                 const std::vector<Tensor>& operands,
                                                 const Options& options = {});

// What a run would cost. Its memory is a bound that the run keeps, whatever the data. Nothing is
// read or allocated. With no results it assumes those of describe_results(). With operands that
// are only descriptions, it may be for devices and budgets that this machine lacks.
EINFOLD_API Report dry_run(const Problem& problem, const std::vector<Tensor>& operands,
                           const std::vector<Tensor>& results = {}, const Options& options = {});
EINFOLD_API Report dry_run(const Problem& problem, const std::vector<Tensor>& operands,
                           const std::vector<Tensor>& results, const Options& options,
                           const RunControl& control);

// The results are complete on return. The call waits for earlier work in `control.stream`.
EINFOLD_API Report run(const Problem& problem, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& results, const Options& options = {},
                       const RunControl& control = {});

}  // namespace einfold::linalg
