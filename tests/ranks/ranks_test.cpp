// What needs no MPI: launchers' variables, the dealing of GPUs, and the boxes of grids.
#include <gmock/gmock.h>

#include <cstdlib>
#include <map>

#include "contract/spread/grid.h"
#include "machine/binding.h"
#include "machine/node_share.h"
#include "ranks/launcher.h"

namespace einfold {
namespace {

using ::testing::ElementsAre;

class Variables {
 public:
  Variables(std::initializer_list<std::pair<const char*, const char*>> values) : values_(values) {
    for (const auto& [name, value] : values_) setenv(name, value, 1);
  }
  Variables(const Variables&) = delete;
  Variables& operator=(const Variables&) = delete;
  ~Variables() {
    for (const auto& [name, value] : values_) unsetenv(name);
  }

 private:
  std::vector<std::pair<const char*, const char*>> values_;
};

// The ordinals that a local call takes of that many visible GPUs, and last how many ranks share
// one.
std::vector<int> taken_of(int visible) {
  std::vector<DeviceId> gpus;
  gpus.reserve(visible);
  for (int ordinal = 0; ordinal < visible; ++ordinal) gpus.push_back({Place::cuda, ordinal});
  const NodeShare node_share = share_by_launcher(gpus, {}, {});
  std::vector<int> numbers;
  for (const DeviceId device : node_share.devices) numbers.push_back(device.ordinal);
  numbers.push_back(node_share.device_sharers);
  return numbers;
}

TEST(Binding, ATaskThatSlurmGaveOneGpuUsesOrdinalZero) {
  const Variables task{{"SLURM_LOCALID", "3"}};
  EXPECT_THAT(taken_of(1), ElementsAre(0, 1));
  EXPECT_THAT(taken_of(8), ElementsAre(3, 1));
  const Variables step{{"SLURM_STEP_NUM_TASKS", "14"},
                       {"SLURM_STEP_TASKS_PER_NODE", "5(x2),4"},
                       {"SLURM_NODEID", "2"},
                       {"SLURM_GPUS_ON_NODE", "4"}};
  EXPECT_THAT(taken_of(1), ElementsAre(0, 1));
  EXPECT_THAT(taken_of(4), ElementsAre(3, 1));
}

TEST(Binding, LocalRanksDivideTheVisibleGpus) {
  const Variables launcher{{"OMPI_COMM_WORLD_SIZE", "16"}, {"OMPI_COMM_WORLD_LOCAL_RANK", "5"}};
  {
    const Variables node{{"OMPI_COMM_WORLD_LOCAL_SIZE", "8"}};
    EXPECT_THAT(taken_of(4), ElementsAre(1, 2));
    EXPECT_THAT(taken_of(16), ElementsAre(5, 13, 1));
  }
  const Variables node{{"OMPI_COMM_WORLD_LOCAL_SIZE", "1"}};
  EXPECT_THAT(taken_of(3), ElementsAre(0, 1, 2, 1));
}

TEST(Binding, ABatchScriptHasAllItsGpus) {
  const Variables script{{"SLURM_LOCALID", "0"}, {"SLURM_NTASKS", "4"}};
  EXPECT_FALSE(find_launcher());
  EXPECT_THAT(taken_of(2), ElementsAre(0, 1, 1));
}

TEST(Binding, RanksTakeNearGpusWhileThatKeepsTheLoadEven) {
  const std::vector first{true, true, false, false};
  const std::vector second{false, false, true, true};
  using Dealt = std::vector<std::vector<int>>;
  EXPECT_EQ(deal_gpus({second, first}), (Dealt{{2, 3}, {0, 1}}));
  EXPECT_EQ(deal_gpus({second, first, second, first}), (Dealt{{2}, {0}, {3}, {1}}));
  EXPECT_EQ(deal_gpus({second, second, second, first}), (Dealt{{2}, {3}, {1}, {0}}));
}

TEST(Launcher, TheInnermostDecidesTheAbi) {
  const Variables step{{"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_STEP_ID", "0"}};
  const auto abi = [] { return find_launcher().value_or(Launcher{}).abi; };
  EXPECT_EQ(abi(), MpiAbi::unknown);
  const Variables pmix{{"PMIX_RANK", "1"}};
  EXPECT_EQ(abi(), MpiAbi::openmpi);
  const Variables hydra{{"MPI_LOCALRANKID", "1"}, {"PMI_SIZE", "8"}};
  EXPECT_EQ(abi(), MpiAbi::mpich);
  EXPECT_EQ(find_launcher().value_or(Launcher{}).size, 8);
}

TEST(Launcher, OnACraySrunIsNotTakenForPals) {
  const Variables step{
      {"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"},
      {"SLURM_LOCALID", "2"}, {"PALS_RANKID", "6"},          {"PMI_SIZE", "8"},
      {"PMI_LOCAL_SIZE", "4"}};
  EXPECT_EQ(find_launcher().value_or(Launcher{}).abi, MpiAbi::mpich);
  EXPECT_EQ(share_by_launcher({DeviceId{}}, {}, {}).host_sharers, 4);
  EXPECT_THAT(taken_of(4), ElementsAre(2, 1));
  const Variables pals{{"PALS_LOCAL_SIZE", "2"}, {"PALS_LOCAL_RANKID", "1"}};
  EXPECT_THAT(taken_of(4), ElementsAre(1, 3, 1));
}

TEST(Launcher, FluxsTasksDivideTheirNode) {
  const Variables task{{"FLUX_JOB_SIZE", "7"},
                       {"FLUX_JOB_NNODES", "2"},
                       {"FLUX_TASK_RANK", "6"},
                       {"FLUX_TASK_LOCAL_ID", "2"},
                       {"PMI_SIZE", "7"}};
  EXPECT_EQ(find_launcher().value_or(Launcher{}).rank, 6);
  EXPECT_EQ(share_by_launcher({DeviceId{}}, {}, {}).host_sharers, 4);
  EXPECT_THAT(taken_of(4), ElementsAre(2, 1));
}

void count_elements(const Box& box, std::map<Shape, int>& counts) {
  const Chunks elements(box, 1);
  for (Index i = 0; i < elements.count(); ++i) ++counts[elements[i].origin];
}

TEST(Grid, CellsAndTheirChunksHoldEachElementOnce) {
  const Shape extents{7, 5, 4};
  const Grid grid{{{0, {0, 1, 1, 7}, 4}, {2, {0, 2, 4}, 1}, {1, {0, 5}, 3}}, 6};
  for (const Index elements : {1, 3, 5, 100}) {
    std::map<Shape, int> counts;
    for (Index number = 0; number < grid.cells(); ++number) {
      const Box cell = grid.cell(number, extents);
      EXPECT_TRUE(grid.way(number % grid.active, extents).contains(cell));
      const Chunks chunks(cell, elements);
      for (Index i = 0; i < chunks.count(); ++i) {
        EXPECT_LE(chunks[i].volume(), elements);
        count_elements(chunks[i], counts);
      }
    }
    EXPECT_EQ(counts.size(), 7U * 5 * 4);
    for (const auto& [index, count] : counts) EXPECT_EQ(count, 1);
  }
}

}  // namespace
}  // namespace einfold
