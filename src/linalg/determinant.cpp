// Determinants, as the product of LU's pivots.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "linalg/drivers.h"
#include "linalg/lu.h"
#include "linalg/no_solver.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

Scalar times_two_to(Scalar x, Index exponent) {
  const auto shift = static_cast<int>(std::clamp<Index>(exponent, -4096, 4096));
  return {std::ldexp(x.real(), shift), std::ldexp(x.imag(), shift)};
}

// A product with its exponent apart, so that no part of it overflows.
class LongProduct {
 public:
  // Of the pivots of a matrix that was multiplied by `factor`. Those after a zero may be NaN.
  LongProduct(std::span<const Scalar> pivots, double factor) {
    if (std::ranges::count(pivots, Scalar{}) > 0 || std::isnan(factor)) {
      mantissa_ = 0;
      return;
    }
    for (const Scalar pivot : pivots) mantissa_ = normalized(mantissa_ * normalized(pivot));
    exponent_ -= std::ssize(pivots) * std::ilogb(factor);
  }

  Scalar value() const { return times_two_to(mantissa_, exponent_); }
  Scalar sign() const { return mantissa_ == 0.0 ? 0 : mantissa_ / std::abs(mantissa_); }
  double logarithm() const {
    return std::log(std::abs(mantissa_)) + (static_cast<double>(exponent_) * std::numbers::ln2);
  }

 private:
  Scalar normalized(Scalar x) {
    const double size = std::max(std::abs(x.real()), std::abs(x.imag()));
    if (!std::isfinite(size) || size == 0) return x;
    exponent_ += std::ilogb(size);
    return times_two_to(x, -std::ilogb(size));
  }

  Scalar mantissa_ = 1;
  Index exponent_ = 0;
};

// `pivots` has each member's, with the signs of the exchanges.
void store_determinants(Session& session, const Input& a, std::span<const Scalar> pivots,
                        const Matrix& value, const Matrix& logarithm) {
  const Index n = a.matrix.rows();
  std::vector<Scalar> values;
  std::vector<double> logarithms;
  for (Index member = 0; member < value.members(); ++member) {
    const LongProduct product(pivots.subspan(member * n, n), a.factor(member));
    values.push_back(logarithm.empty() ? product.value() : product.sign());
    logarithms.push_back(product.logarithm());
  }
  send_scalars(worker_near(session, value), values, value);
  worker_near(session, logarithm).send(logarithms.data(), DType::float64, logarithm);
}

// Where each member's exchanges take its rows. A GPU's batched routines keep their pivots in a form
// of their own, so the rows' numbers are permuted on the worker.
std::vector<double> permutations_of(Worker& worker, const Matrix& pivots) {
  std::vector<double> numbers(pivots.rows());
  std::iota(numbers.begin(), numbers.end(), 0);
  const Matrix given = worker.allocate(DType::float64, pivots.rows());
  const Matrix moved = worker.allocate(DType::float64, pivots.rows(), 1, pivots.members());
  worker.send(numbers.data(), DType::float64, given);
  const Matrix for_each = given.batched(pivots.members(), 0);
  if (has_gpu_solver(worker)) {
    worker.run({Dense::admit}, {written(moved), read(for_each), read({}), read(pivots)});
  } else {
    worker.copy(for_each, moved);
    swap_rows(worker, moved, pivots);
  }
  return worker.fetch<double>(moved, DType::float64);
}

// Negates one pivot for each exchange that it takes to sort the permutation.
void add_signs(std::span<double> permutation, std::span<Scalar> pivots) {
  for (size_t i = 0; i < permutation.size(); ++i) {
    while (permutation[static_cast<size_t>(permutation[i])] != permutation[i]) {
      std::swap(permutation[i], permutation[static_cast<size_t>(permutation[i])]);
      pivots[i] = -pivots[i];
    }
  }
}

std::vector<Scalar> signed_diagonal_in_core(Worker& worker, const Input& a, DType dtype) {
  const Index n = a.matrix.rows();
  const Index members = a.matrix.members();
  require_getrf(worker, n);
  worker.session().note("LU");
  const Matrix lu = a.loaded(worker, dtype);
  const Matrix pivots = worker.allocate(DType::int64, n, 1, members);
  getrf(worker, lu, pivots, worker.allocate(DType::int32, 1, 1, members));
  std::vector<double> permutations = permutations_of(worker, pivots);
  auto values = worker.fetch<Scalar>(copy_of(worker, lu.diagonal(), dtype), DType::complex128);
  for (Index first = 0; first < n * members; first += n)
    add_signs(std::span(permutations).subspan(first, n), std::span(values).subspan(first, n));
  return values;
}

}  // namespace

void determinant(Session& session, const Input& a, const Matrix& value, const Matrix& logarithm) {
  // The pivots come to the host outside its budget, so only this many at a time.
  constexpr Index most_pivots = Index{1} << 18;
  const Index count = ceil_div(most_pivots, std::max<Index>(a.matrix.rows(), 1));
  session.repeat(ceil_div(value.members(), count), [&](Index number) {
    const Chunk part{number * count, count};
    const Input some = a.of(part);
    const auto store = [&](const Chunk& chunk, std::span<const Scalar> pivots) {
      store_determinants(session, some.of(chunk), pivots, chunk(part(value)),
                         chunk(part(logarithm)));
    };
    in_core_or_streamed(
        session, some,
        [&](Worker& worker, const Chunk& chunk) {
          store(chunk, signed_diagonal_in_core(worker, some.of(chunk), value.dtype));
        },
        [&](const Chunk& one) {
          store(one, signed_diagonal_of_lu(session, some.of(one), value.dtype));
        });
  });
}

}  // namespace einfold::linalg
