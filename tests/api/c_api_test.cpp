#include <gtest/gtest.h>

#include "support/testing.h"

extern "C" {
#include "api/c_caller.h"
}

namespace {

TEST(CApi, ContractsWithOptions) { EXPECT_EQ(c_contracts_with_options(), 0); }
TEST(CApi, PlansOnceAndRunsOften) { EXPECT_EQ(c_plans_once_and_runs_often(), 0); }
TEST(CApi, GivesErrorsAsStatuses) { EXPECT_EQ(c_gets_errors_as_statuses(), 0); }
TEST(CApi, FactorsAndGivesAStatus) { EXPECT_EQ(c_factors_and_gets_a_status(), 0); }
TEST(CApi, TakesStructsOfOtherSizes) { EXPECT_EQ(c_passes_structs_of_other_sizes(), 0); }
TEST(CApi, DecomposesIntoTheCallersMemory) { EXPECT_EQ(c_decomposes_into_its_own_memory(), 0); }
TEST(CApi, StreamsTheCallersStores) { EXPECT_EQ(c_streams_its_own_stores(), 0); }
TEST(CApi, ReportsAStoreThatFails) { EXPECT_EQ(c_hears_of_a_store_that_fails(), 0); }

TEST(CApi, SumsTheGradientsOfAnOperandAndItsConjugate) {
  EXPECT_EQ(c_sums_the_gradients_of_an_operand_and_its_conjugate(), 0);
}

TEST(CApi, SavesAndLoadsAPlan) {
  const einfold::TemporaryFolder folder;
  EXPECT_EQ(c_saves_and_loads_a_plan(folder.write("plan.json", "").c_str()), 0);
}

}  // namespace
