#include "contract/schedule/precedence.h"

#include <set>

#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

// A balanced product of 16 matrices that are on the GPU already.
Stage product_of_sixteen(Index side) {
  std::vector<Subscripts::Term> terms;
  for (Index i = 0; i < 16; ++i) terms.push_back({i, i + 1});
  Subscripts subscripts(terms, std::nullopt);
  subscripts.path.assign(15, {0, 1});
  const std::vector<Tensor> operands(16, {.shape = {side, side}, .place = Place::cuda});
  return schedule_of(Plan(subscripts, operands).report()).program.stages.at(0);
}

std::vector<std::set<int>> ancestors_in(const Stage& stage) {
  std::vector<std::set<int>> ancestors;
  for (const std::vector<int>& earlier : predecessors_in(stage)) {
    std::set<int> all(earlier.begin(), earlier.end());
    for (const int op : earlier) all.insert(ancestors.at(op).begin(), ancestors.at(op).end());
    ancestors.push_back(all);
  }
  return ancestors;
}

bool share_memory(const Stage& stage, const Op& first, const Op& second) {
  for (const Access* mine : {&first.a, &first.b, &first.c}) {
    for (const Access* theirs : {&second.a, &second.b, &second.c}) {
      if (mine->buffer == no_buffer || theirs->buffer == no_buffer) continue;
      const Buffer& one = stage.buffers[mine->buffer];
      const Buffer& other = stage.buffers[theirs->buffer];
      if (one.offset < other.end() && other.offset < one.end()) return true;
    }
  }
  return first.workspace_bytes > 0 && second.workspace_bytes > 0;
}

TEST(Precedence, OrdersAllStepsThatShareMemory) {
  for (const Index side : {4, 300, 2000}) {
    const Stage stage = product_of_sixteen(side);
    const std::vector<std::set<int>> ancestors = ancestors_in(stage);
    ASSERT_EQ(ancestors.size(), 15);
    for (int later = 0; later < count_of(stage.ops); ++later) {
      for (int op = 0; op < later; ++op) {
        if (!share_memory(stage, stage.ops[op], stage.ops[later])) continue;
        EXPECT_TRUE(ancestors[later].contains(op)) << side << ": " << op << " before " << later;
      }
    }
  }
}

TEST(Precedence, LeavesSmallStepsOfDifferentBranchesFree) {
  const auto is_free = [](const std::set<int>& ancestors) { return ancestors.empty(); };
  EXPECT_EQ(std::ranges::count_if(ancestors_in(product_of_sixteen(4)), is_free), 8);
}

}  // namespace
}  // namespace einfold
