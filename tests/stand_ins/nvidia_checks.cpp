// What the cuda plug-in makes of cards and libraries that are not at hand.
#include <cublas_v2.h>
#include <cusolverDn.h>
#include <gtest/gtest.h>

#include <numeric>

#include "base/table_guard.h"
#include "device/gpu/card.h"
#include "device/gpu/emulation.h"
#include "gpu/dense.h"
#include "nvidia.h"

namespace einfold::gpu {

// These two launch kernels.
void** address_table(const DenseCall& call, size_t /*operand*/, size_t /*table*/,
                     cudaStream_t /*stream*/) {
  fail_internal("no kernel can run ", describe(call));
}
void run_elementwise(const DenseCall& call, cudaStream_t /*stream*/) {
  fail_internal("no kernel can run ", describe(call));
}

namespace {

using stand_in::state;

class Nvidia : public testing::Test {
 protected:
  Nvidia() { state() = {}; }

  static einfold_device_info model_of(const stand_in::Card& card) {
    state().card = card;
    return query_model(0);
  }

  static DenseCall eigh_of(Index n, Index members = 1, double* a = nullptr) {
    DenseCall call{.routine = Dense::eigh, .vectors = true, .members = members};
    call.operands[0] = {a, n, n, 1, n, n * n};
    call.operands[2] = {nullptr, n, 1, 1, n, n};
    return call;
  }
};

TEST_F(Nvidia, AThreadThatChoseNoDeviceStillHasTheFirstAndHasNotStartedIt) {
  std::ignore = DeviceScope(1);
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
  EXPECT_EQ(state().started, std::set{1});
}

TEST_F(Nvidia, TheCallersOwnContextIsRestored) {
  constexpr std::intptr_t own = 77;
  state().context = own;
  std::ignore = DeviceScope(0);
  EXPECT_EQ(state().context, own);
  {
    const DeviceScope any;
    cudaSetDevice(1);
  }
  EXPECT_EQ(state().context, own);
}

TEST_F(Nvidia, ABatchOfEighGoesOneByOneWithoutTheBatchedRoutine) {
  std::vector<double> a(size_t{4} * 100);
  const DenseCall call = eigh_of(10, 4, a.data());
  Solver solver;
  solver.workspace(call);
  solver.run(call, nullptr);
  EXPECT_EQ(state().diagonalized, (std::vector<void*>{a.data(), &a[100], &a[200], &a[300]}));
}

TEST_F(Nvidia, ARefusedSizeIsToldApartFromOtherFailures) {
  Solver solver;
  const auto query = [&](int status) {
    state().query_status = status;
    return guard_table([&] { solver.workspace(eigh_of(26000)); });
  };
  const auto launch = [&](int status) {
    state().launch_status = status;
    return guard_table([&] { solver.run(eigh_of(26000), nullptr); });
  };
  EXPECT_EQ(query(CUSOLVER_STATUS_INVALID_VALUE), SizeRefusal::table_status);
  EXPECT_EQ(query(CUSOLVER_STATUS_INTERNAL_ERROR), SizeRefusal::table_status);
  EXPECT_EQ(query(CUSOLVER_STATUS_ALLOC_FAILED), EINFOLD_DEVICE_FAILED);
  EXPECT_EQ(launch(CUSOLVER_STATUS_NOT_SUPPORTED), SizeRefusal::table_status);
  EXPECT_EQ(launch(CUSOLVER_STATUS_INTERNAL_ERROR), EINFOLD_DEVICE_FAILED);
  EXPECT_THROW(check_blas(CUBLAS_STATUS_NOT_SUPPORTED, "gemm"), SizeRefusal);
}

TEST_F(Nvidia, OnlyCuda12StopsAtOrder32768) {
  const auto query = [](Index n) { return guard_table([&] { Solver().workspace(eigh_of(n)); }); };
  EXPECT_EQ(query(32768), 0);
  EXPECT_EQ(query(32769), CUDART_VERSION < 13000 ? SizeRefusal::table_status : 0);
}

TEST_F(Nvidia, Float64IsFasterOnlyWhereTensorCoresDoubleIt) {
  const auto share = [](const stand_in::Card& card) {
    const einfold_device_info info = model_of(card);
    return info.float64_flops / info.float32_flops;
  };
  EXPECT_GT(share({"NVIDIA H100 PCIe", 9, 0, 2}), 1);
  EXPECT_GT(share({"NVIDIA A100", 8, 0, 2}), 1);
  EXPECT_DOUBLE_EQ(share({"NVIDIA B200", 10, 0, 2}), 0.5);
  EXPECT_DOUBLE_EQ(share({"NVIDIA L40", 8, 9, 64}), 1.0 / 64);
  EXPECT_TRUE(has_slow_float64(model_of({"NVIDIA H20", 9, 0, 2})));
}

TEST_F(Nvidia, MemoryThatTheHostSharesIsReported) {
  EXPECT_EQ(model_of({"NVIDIA H100", 9, 0, 2}).shares_host_memory, 0);
  const einfold_device_info grace = model_of({"NVIDIA GH200", 9, 0, 2, false, true});
  EXPECT_EQ(grace.shares_host_memory, 1);
  EXPECT_GT(grace.link_bandwidth, 100e9);
  EXPECT_EQ(model_of({"NVIDIA GB10", 12, 1, 64, true}).shares_host_memory, 1);
}

// Replays the recorded products for a few elements of c.
TEST_F(Nvidia, AnEmulatedProductKeepsToItsWorkspaceAndSumsEveryTermOnce) {
  constexpr Index m = 1100;
  constexpr Index n = 1030;
  constexpr Index k = 1500;
  std::vector<double> a(m * k);
  std::vector<double> b(k * n);
  std::vector<double> c(m * n);
  std::iota(a.begin(), a.end(), 0);
  std::iota(b.begin(), b.end(), 1);
  const GemmForm form{.transpose_a = true, .m = m, .n = n, .k = k, .lda = k, .ldb = k, .ldc = m};
  const auto multiply = [&](bool may_emulate, Index bytes) {
    state().products.clear();
    const einfold_kernel_args args{a.data(), b.data(), c.data(), nullptr, 0};
    Blas().multiply({form, DType::float64, DType::float64, false, may_emulate, args, bytes},
                    nullptr);
    return state().products;
  };
  EXPECT_EQ(multiply(false, GiB).at(0).compute_type, CUBLAS_COMPUTE_64F);
  EXPECT_EQ(multiply(true, 100 * MiB).at(0).compute_type, CUBLAS_COMPUTE_64F);

  const std::vector<stand_in::Gemm> blocks = multiply(true, 210 * MiB);
  ASSERT_EQ(blocks.size(), 8);
  for (const auto& [i, j] : {std::pair<Index, Index>{0, 0}, {1023, 1024}, {m - 1, n - 1}}) {
    double sum = -1;
    for (const stand_in::Gemm& block : blocks) {
      EXPECT_EQ(block.compute_type, 79);
      EXPECT_LE(emulation_bytes({block.m, block.n, block.k}, DType::float64), 210 * MiB);
      const Index row = i - ((block.c - c.data()) % m);
      const Index column = j - ((block.c - c.data()) / m);
      if (row < 0 || row >= block.m || column < 0 || column >= block.n) continue;
      const double* terms = block.a + (row * k);
      sum = std::inner_product(terms, terms + block.k, block.b + (column * k), block.beta * sum);
    }
    EXPECT_EQ(sum, std::inner_product(&a[i * k], &a[i * k] + k, &b[j * k], 0.0));
  }
}

}  // namespace
}  // namespace einfold::gpu
