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

Owned random_probes(Index rows, Index columns, Steps& steps) {
  Owned probes = steps.allocate({.dtype = real_type_of(steps.dtype()), .shape = {rows, columns}});
  std::mt19937_64 generator(steps.settings().search.seed);
  std::normal_distribution<float> normal;
  const StoredTile tile = probes.elements_as(DType::float32);
  std::array<float, 4096> drawn;
  for (Index first = 0; first < tile.elements(); first += std::ssize(drawn)) {
    const Index count = std::min(std::ssize(drawn), tile.elements() - first);
    std::generate_n(drawn.begin(), count, [&] { return normal(generator); });
    tile.write(first, first + count, reinterpret_cast<const std::byte*>(drawn.data()));
  }
  return probes;
}

}  // namespace

std::vector<Owned> leading_svd(const Tensor& matrix, Index width, Index iterations, Steps& steps) {
  const Extents extents{
      {row, matrix.shape[0]}, {column, matrix.shape[1]}, {sample, width}, {triplet, width}};
  const auto product = [&](const Labelled& first, const Labelled& second, const Indices& labels) {
    Owned result = steps.allocate(steps.describe(shape_of(labels, extents), true));
    steps.contract({first, second}, {result.tensor, labels});
    return result;
  };
  const auto basis = [&](const Owned& samples) {
    return std::move(steps.factor({linalg::Operation::qr}, samples.tensor).front());
  };
  const Labelled plain{matrix, {row, column}};
  const auto range_of = [&](const Owned& right) {
    return basis(product(plain, {right.tensor, {column, sample}}, {row, sample}));
  };
  // The small factor is conjugated in place of the matrix, which is then used as it is.
  const auto projected = [&](const Owned& left, const Indices& labels) {
    return product(plain, {conjugate(left.tensor), {row, sample}}, labels);
  };

  Owned left = range_of(random_probes(matrix.shape[1], width, steps));
  for (Index i = 0; i < iterations; ++i) {
    Owned right = basis(projected(left, {column, sample}));
    right.tensor = conjugate(right.tensor);
    left = {};
    left = range_of(right);
  }
  std::vector<Owned> factors =
      steps.factor({linalg::Operation::svd}, projected(left, {sample, column}).tensor);
  factors[0] =
      product({left.tensor, {row, sample}}, {factors[0].tensor, {sample, triplet}}, {row, triplet});
  return factors;
}

double relative_square_norm(const Tensor& matrix, double largest, Steps& steps) {
  // Each factor is scaled before the product, which could otherwise overflow.
  const double scale = std::ldexp(1, -std::clamp(std::ilogb(largest), -1000, 1000));
  const Labelled factor{{.data = &scale}, {}};
  const bool is_complex = kind_of(steps.dtype()) == Kind::complex;
  alignas(16) std::array<double, 2> sum{};
  steps.contract({{matrix, {row, column}}, factor, {conjugate(matrix), {row, column}}, factor},
                 {{sum.data(), is_complex ? DType::complex128 : DType::float64}, {}},
                 {{0, 1}, {0, 1}, {0, 1}});
  return sum[0] / (largest * scale) / (largest * scale);
}

}  // namespace einfold::splitting
