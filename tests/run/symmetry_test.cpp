// Products that compute only the distinct blocks of a tile.
#include <complex>

#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

Tensor symmetric(Tensor tensor, Symmetry symmetry) {
  tensor.symmetry = std::move(symmetry);
  return tensor;
}

TEST(SymmetricProducts, TheResultsSymmetryFollowsFromTheOperands) {
  TensorStore store;
  const Tensor u = store.dense(DType::float64, {4, 5});
  const Tensor v = store.dense(DType::float64, {4, 5});
  const Tensor cube = store.dense(DType::float64, {4, 4, 4});
  const Tensor whole = symmetric(cube, {{{0, 1, 2}}});
  const char* transform = "ijk,il,jm,kn->lmn";
  EXPECT_EQ(result_symmetry(transform, {whole, u, u, u}), (Symmetry{{{0, 1, 2}}}));
  EXPECT_EQ(result_symmetry(transform, {whole, v, u, u}), (Symmetry{{{1, 2}}}));
  EXPECT_EQ(result_symmetry(transform, {symmetric(cube, {{{0, 1}}}), u, u, u}),
            (Symmetry{{{0, 1}}}));
  EXPECT_EQ(result_symmetry(transform, {cube, u, u, u}), Symmetry{});

  const Symmetry s8{{{0, 1}, {2, 3}}, true};
  const Tensor integrals = symmetric(store.dense(DType::float64, {4, 4, 4, 4}), s8);
  const char* four = "pqrs,pi,qj,rk,sl->ijkl";
  EXPECT_EQ(result_symmetry(four, {integrals, u, u, u, u}), s8);
  EXPECT_EQ(result_symmetry(four, {integrals, u, u, v, v}), (Symmetry{s8.groups}));
  EXPECT_EQ(result_symmetry(four, {integrals, u, v, u, v}), Symmetry{});
}

TEST(SymmetricProducts, ATransformTakesUnderHalfTheFlops) {
  constexpr Index n = 51;
  const ScopedVariable speed("EINFOLD_SIM_SPEED", "1e-6");  // so that splitting a small tile pays
  release_memory();
  Random random(1);
  TensorStore store;
  const std::vector<double> drawn = random_values(random, {n, n, n});
  std::vector<double> values;
  for (Index at = 0; at < n * n * n; ++at) {
    std::array index{at / n / n, at / n % n, at % n};
    std::ranges::sort(index);
    values.push_back(drawn[(((index[0] * n) + index[1]) * n) + index[2]]);
  }
  const Tensor cube = store.scrambled(random, DType::float64, {n, n, n});
  const Tensor u = store.dense(DType::float64, {n, n});
  scatter(values, cube);
  scatter(random_values(random, {n, n}), u);
  const Tensor expected = store.dense(DType::float64, {n, n, n});
  const Tensor out = store.scrambled(random, DType::float64, {n, n, n});
  const char* transform = "ijk,il,jm,kn->lmn";
  const double plain = einsum(transform, {cube, u, u, u}, expected, {{"devices", "cpu"}}).flops;
  for (const auto& [budget, most] : {std::pair("64m", 0.55), {"400k", 0.85}}) {
    scatter(std::vector<double>(values.size(), 7), out);
    const Report report = einsum(transform, {symmetric(cube, {{{0, 1, 2}}}), u, u, u}, out,
                                 {{"devices", "sim"}, {"device-memory", budget}});
    EXPECT_EQ(fault_in(schedule_of(report)), "");
    EXPECT_TRUE(gather(out) == gather(expected)) << report.text();
    EXPECT_LT(report.flops, most * plain) << report.text();
  }
  release_memory();
}

TEST(SymmetricProducts, AHermitianProductIsConjugatedAsItIsCopied) {
  constexpr Index n = 70;
  const ScopedVariable speed("EINFOLD_SIM_SPEED", "1e-6");
  release_memory();
  Random random(2);
  const std::vector<double> parts = random_values(random, {n, 9, 2});
  const std::vector<double> copy(parts.begin(), parts.end());
  const auto product = [&](const std::vector<double>& second, bool conjugated) {
    std::vector<std::complex<double>> result(n * n);
    Tensor right{second.data(), DType::complex128, {n, 9}};
    right.conjugated = conjugated;
    const Report report = einsum("ip,jp->ij", {{parts.data(), DType::complex128, {n, 9}}, right},
                                 {result.data(), DType::complex128, {n, n}}, {{"devices", "sim"}});
    return std::pair(result, report.flops);
  };
  for (const bool conjugated : {false, true}) {
    const auto [found, flops] = product(parts, conjugated);
    const auto [expected, plain] = product(copy, conjugated);
    EXPECT_TRUE(found == expected);
    EXPECT_LT(flops, 0.7 * plain);
  }
  release_memory();
}

}  // namespace
}  // namespace einfold
