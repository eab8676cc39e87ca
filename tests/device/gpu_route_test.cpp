// The choice of the boxed product, which needs no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "device/gpu/route.h"

namespace einfold::gpu {
namespace {

bool is_boxed(const Route& route) { return std::holds_alternative<BoxedParams>(route.params); }

// Dense tensors in random orders, with two labels in each of M, N and K, and one of batch.
KernelSpec drawn_product(std::mt19937& random, Index most_extent, DType dtype) {
  Axes axes{{0, 1, 0, 1}, {0, 1, 0, 1}, {0, 0, 1, 1}, {0, 0, 1, 1},
            {0, 1, 1, 0}, {0, 1, 1, 0}, {0, 1, 1, 1}};
  for (Axis& axis : axes) axis.extent = 2 + (static_cast<Index>(random()) % (most_extent - 1));
  for (const StrideOf tensor : {&Axis::a, &Axis::b, &Axis::c}) {
    std::ranges::shuffle(axes, random);
    Index stride = 1;
    for (Axis& axis : axes) {
      if (axis.*tensor == 0) continue;
      axis.*tensor = stride;
      stride *= axis.extent;
    }
  }
  return {EINFOLD_PRODUCT, dtype, dtype, simplify(axes)};
}

TEST(GpuRoute, BoxedProductsKeepToAnyWorkspaceAndLoseNothingWithTheWantedOne) {
  std::mt19937 random(1);
  int boxed = 0;
  for (int trial = 0; trial < 40; ++trial) {
    KernelSpec spec =
        drawn_product(random, 50, trial % 2 == 0 ? DType::float32 : DType::complex128);
    spec.workspace_bytes = 1000 * MiB;
    const Route ample = choose_route(spec, Toolset::full_hopper);
    if (!is_boxed(ample)) continue;
    ++boxed;
    EXPECT_LE(ample.workspace_bytes, gpu::wanted_workspace(Place::cuda, spec));
    EXPECT_FALSE(is_boxed(choose_route(spec, Toolset::hopper)));
    spec.workspace_bytes = ample.workspace_bytes / 3;
    const Route tight = choose_route(spec, Toolset::full_hopper);
    EXPECT_TRUE(!is_boxed(tight) || tight.workspace_bytes <= spec.workspace_bytes);
  }
  EXPECT_GE(boxed, 10);
}

TEST(GpuRoute, AProductOfManyShortLabelsIsBoxed) {
  // a and c have the same 24 labels of extent 2 in opposite orders, but for one that b replaces.
  constexpr int labels = 24;
  Axes axes{{2, 1, 1, 0}, {2, 0, 2, Index{1} << (labels - 1)}};
  for (int i = 1; i < labels; ++i)
    axes.push_back({2, Index{1} << i, 0, Index{1} << (labels - 1 - i)});
  const KernelSpec spec{EINFOLD_PRODUCT, DType::complex64, DType::complex64, simplify(axes)};
  ASSERT_GT(spec.axes.size(), labels);
  EXPECT_TRUE(is_boxed(choose_route(spec, Toolset::full_hopper)));
}

TEST(GpuRoute, SmallProductsAndLargeMatricesAreNotBoxed) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 40; ++trial) {
    const KernelSpec spec = drawn_product(random, 8, DType::float64);
    EXPECT_FALSE(is_boxed(choose_route(spec, Toolset::full_hopper)));
  }
  constexpr Index n = 4096;
  const Axes axes{{n, n, 0, n}, {n, 0, 1, 1}, {n, 1, n, 0}};
  const KernelSpec matrices{EINFOLD_PRODUCT, DType::float64, DType::float64, axes};
  EXPECT_FALSE(is_boxed(choose_route(matrices, Toolset::full_hopper)));
}

}  // namespace
}  // namespace einfold::gpu
