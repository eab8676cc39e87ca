#include "decompose/randomized.h"

#include <cmath>
#include <random>

#include "base/dense.h"
#include "machine/settings.h"

namespace einfold::splitting {
namespace {

constexpr Index row = 'm', column = 'n', sample = 'k', triplet = 'x';

Tensor conjugate(Tensor tensor) {
  tensor.conjugated = !tensor.conjugated;
  return tensor;
}

Owned random_probes(Index rows, Index columns, const Ledger& ledger) {
  const DType dtype = real_type_of(ledger.dtype());
  Owned probes = Ledger::allocate({.dtype = dtype, .shape = {rows, columns}});
  std::mt19937_64 generator(resolve_settings(ledger.options()).search.seed);
  std::normal_distribution<float> normal;
  const auto fill = [&](auto* data) {
    std::generate_n(data, rows * columns, [&] { return normal(generator); });
  };
  if (dtype == DType::float32) {
    fill(reinterpret_cast<float*>(probes.memory.get()));
  } else {
    fill(reinterpret_cast<double*>(probes.memory.get()));
  }
  return probes;
}

}  // namespace

std::vector<Owned> leading_svd(const Tensor& matrix, Index width, Index iterations,
                               Ledger& ledger) {
  const Extents extents{
      {row, matrix.shape[0]}, {column, matrix.shape[1]}, {sample, width}, {triplet, width}};
  const auto product = [&](const Labelled& first, const Labelled& second, const Indices& labels) {
    Owned result = Ledger::allocate(ledger.describe(shape_of(labels, extents), true));
    ledger.contract({first, second}, {result.tensor, labels});
    return result;
  };
  const auto basis = [&](const Owned& samples) {
    return std::move(ledger.factor(linalg::Operation::qr, samples.tensor).front());
  };
  const Labelled plain{matrix, {row, column}};
  const auto range_of = [&](const Owned& right) {
    return basis(product(plain, {right.tensor, {column, sample}}, {row, sample}));
  };
  // The small factor is conjugated in place of the matrix, which is then used as it is.
  const auto projected = [&](const Owned& left, const Indices& labels) {
    return product(plain, {conjugate(left.tensor), {row, sample}}, labels);
  };

  Owned left = range_of(random_probes(matrix.shape[1], width, ledger));
  for (Index i = 0; i < iterations; ++i) {
    Owned right = basis(projected(left, {column, sample}));
    right.tensor = conjugate(right.tensor);
    left = {};
    left = range_of(right);
  }
  std::vector<Owned> factors =
      ledger.factor(linalg::Operation::svd, projected(left, {sample, column}).tensor);
  factors[0] =
      product({left.tensor, {row, sample}}, {factors[0].tensor, {sample, triplet}}, {row, triplet});
  return factors;
}

double relative_square_norm(const Tensor& matrix, double largest, Ledger& ledger) {
  // Each factor is scaled before the product, which could otherwise overflow.
  const double scale = std::ldexp(1, -std::clamp(std::ilogb(largest), -1000, 1000));
  const Labelled factor{{.data = &scale}, {}};
  const bool is_complex = kind_of(ledger.dtype()) == Kind::complex;
  alignas(16) std::array<double, 2> sum{};
  ledger.contract({{matrix, {row, column}}, factor, {conjugate(matrix), {row, column}}, factor},
                  {{sum.data(), is_complex ? DType::complex128 : DType::float64}, {}},
                  {{0, 1}, {0, 1}, {0, 1}});
  return sum[0] / (largest * scale) / (largest * scale);
}

}  // namespace einfold::splitting
