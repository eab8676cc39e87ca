// A small job is planned without the planner, and must get the plan that the planner would make.
#include "base/text.h"
#include "contract/contraction.h"
#include "einfold/decompose.hpp"
#include "runtime/memory.h"
#include "runtime/plan_cache.h"
#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

bool is_small(const Plan& plan) { return PlanAccess::compiled(plan)->is_small(); }

// The figures come from the direct program, and the schedule from the tiler and the lowering.
void expect_same_figures(const Report& report) {
  const Usage& direct = report.outline->usage;
  Usage lowered = planned_usage(schedule_of(report));
  EXPECT_NEAR(direct.estimated_seconds / lowered.estimated_seconds, 1, 1e-9);
  lowered.estimated_seconds = direct.estimated_seconds;
  EXPECT_TRUE(direct == lowered) << report.text();
  EXPECT_EQ(fault_in(schedule_of(report)), "");
}

TEST(SmallPlan, ServesEveryShapeAndLayoutOfAPattern) {
  int small = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    LabelledShapes contraction = random_contraction(random);
    for (int turn = 0; turn < 4; ++turn) {
      for (const char label : join(contraction.inputs, ""))
        contraction.extents[label - 'a'] = pick<Index>(random, {1, 2, 3, 4, 5});
      SCOPED_TRACE(contraction.subscripts());
      TensorStore store;
      std::vector<Tensor> operands;
      std::vector<std::vector<double>> values;
      for (const std::string& term : contraction.inputs) {
        const Shape shape = contraction.shape_of(term);
        operands.push_back(store.scrambled(random, DType::float64, shape));
        scatter(values.emplace_back(random_values(random, shape)), operands.back());
      }
      const Tensor out =
          store.scrambled(random, DType::float64, contraction.shape_of(contraction.output));
      const Plan plan(contraction.subscripts(), operands, {}, &out);
      expect_same_figures(plan.run(operands, out));
      EXPECT_TRUE(gather(out) == naive_einsum(contraction, values));
      small += is_small(plan) ? 1 : 0;
    }
  }
  EXPECT_GT(small, 200);
}

TEST(SmallPlan, TakesThePlannersMemoryForIntermediatesAndWorkspaces) {
  const double unread = 0;
  Random random(0);
  for (const Place place : {Place::host, Place::sim}) {
    for (int turn = 0; turn < 40; ++turn) {
      const auto bond = [&] { return 20 + static_cast<Index>(random() % 80); };
      const std::array bonds{bond(), bond(), bond(), bond()};
      const auto [a, b, c, d] = bonds;
      std::vector<Tensor> operands;
      for (const Shape& shape : {Shape{a, 5, b}, {a, 2, c}, {5, 2, 2, 5}, {b, 2, d}})
        operands.push_back({&unread, DType::float64, shape, {}, place});
      const Plan plan("awb,apc,wpqv,bqd->cvd", operands);
      ASSERT_TRUE(is_small(plan));
      expect_same_figures(plan.report());
    }
  }
}

TEST(SmallPlan, TakesOneStepInShortFloatsOnAGpu) {
  const double unread = 0;
  const auto plan_for = [&](const char* subscripts, Place place, const std::vector<Shape>& shapes) {
    std::vector<Tensor> operands;
    for (const Shape& shape : shapes)
      operands.push_back({&unread, DType::bfloat16, shape, {}, place});
    return Plan(subscripts, operands);
  };
  for (const Plan& plan : {plan_for("lpk,qkr->plrq", Place::sim, {{31, 2, 47}, {2, 47, 90}}),
                           plan_for("ik,jk->ij", Place::sim, {{9, 4000}, {7, 4000}}),
                           plan_for("ijk->kj", Place::sim, {{5, 6, 7}}),
                           plan_for("ijk->kij", Place::sim, {{5, 6, 7}})}) {
    ASSERT_TRUE(is_small(plan));
    expect_same_figures(plan.report());
  }
  EXPECT_FALSE(is_small(plan_for("k,k->", Place::sim, {{100000}, {100000}})));
  EXPECT_FALSE(is_small(plan_for("ij,jk,kl->il", Place::sim, {{4, 4}, {4, 4}, {4, 4}})));
  EXPECT_FALSE(is_small(plan_for("ij,jk->ik", Place::host, {{4, 4}, {4, 4}})));
}

TEST(SmallPlan, LeavesATightBudgetToThePlanner) {
  TensorStore store;
  const std::vector operands(3, store.dense(DType::float64, {100, 100}));
  EXPECT_TRUE(is_small(Plan("ij,jk,kl->il", operands, {{"host-memory", "8m"}})));
  const Plan tight("ij,jk,kl->il", operands, {{"host-memory", "64k"}});
  EXPECT_FALSE(is_small(tight));
  EXPECT_LE(tight.report().peak_host_bytes, 64 * KiB);
}

TEST(SmallSplit, ScalesAndCopiesItsFactorsOnTheGpuThatHasTheOperand) {
  std::deque<Block> blocks;
  const auto on_gpu = [&](Tensor tensor) {
    tensor.place = Place::sim;
    tensor.data = blocks.emplace_back(DeviceId{Place::sim}, BlockRequest{KiB, size_limit}).data();
    return tensor;
  };
  TensorStore store;
  const Tensor given = store.dense(DType::float64, {3, 2, 2});
  scatter({0, 0, 0, 9, 4, 0, 0, 0, 0, 1, 0, 0}, given);
  const Tensor operand = on_gpu(given);
  einsum("ijk->ijk", {given}, operand);
  for (const bool partitions : {false, true}) {
    Decomposition how{.max_extent = 2};
    if (partitions) how.partition = "UV";
    std::vector<Tensor> factors;
    decompose("ijk->xi,kxj", {operand}, how, [&](einfold_factor, const Tensor& description) {
      return factors.emplace_back(on_gpu(description));
    });
    const Tensor found = store.dense(DType::float64, {3, 2, 2});
    einsum(partitions ? "xi,kxj->ijk" : "xi,kxj,x->ijk", factors, found);
    const std::vector<double> expected{0, 0, 0, 9, 4, 0, 0, 0, 0, 0, 0, 0};
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(gather(found)[i], expected[i], 1e-13);
  }
}

TEST(PlanCache, FindsMostOfALoopThatIsALittleTooLong) {
  auto& cache = PlanCache<int>::instance();
  constexpr int plans = 280;
  int found = 0;
  for (int call = 0; call < 10 * plans; ++call) {
    PlanKey key("");
    key.add(call % plans);
    if (const auto plan = cache.find(key)) {
      ASSERT_EQ(*plan, call % plans);
      ++found;
    } else {
      cache.insert(key, std::make_shared<const int>(call % plans));
    }
  }
  EXPECT_GT(found, 5 * plans);
}

}  // namespace
}  // namespace einfold
