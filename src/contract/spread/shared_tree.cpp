#include "contract/spread/shared_tree.h"

#include "contract/schedule/compile.h"
#include "contract/schedule/sparse_job.h"
#include "path/search.h"

namespace einfold {
namespace {

template <class T>
void share_list(Group& group, std::vector<T>& list, int root) {
  list.resize(group.gather(list.size())[root]);
  group.broadcast(list.data(), std::ssize(list) * static_cast<Index>(sizeof(T)), root).wait();
}

}  // namespace

std::vector<Sparsity> share_sparsities(Group& group, const std::vector<Sparsity>& own) {
  std::vector<Sparsity> all = own;
  all.resize(group.gather(own.size()).front());
  for (Sparsity& sparsity : all) {
    std::vector<double> numbers{static_cast<double>(sparsity.operand), sparsity.entries};
    for (const Sparsity::Count& count : sparsity.counts) numbers.push_back(count.fibres);
    share_list(group, numbers, 0);
    share_list(group, sparsity.labels, 0);
    sparsity.operand = static_cast<int>(numbers[0]);
    sparsity.entries = numbers[1];
    sparsity.counts.resize(numbers.size() - 2);
    for (size_t i = 0; i < sparsity.counts.size(); ++i) {
      sparsity.counts[i].fibres = numbers[i + 2];
      share_list(group, sparsity.counts[i].labels, 0);
    }
  }
  return all;
}

Tree find_shared_tree(Group& group, const SpreadJob& job, const Machine& machine,
                      PlanRequest request) {
  Job whole = job.job;
  if (count_of(whole.operands) <= few_operands && !whole.keeps_slices) {
    whole.sparse = job.sparse;
    return request.tree ? *request.tree : first_tree(whole);
  }
  // The whole job is planned as if one rank ran it. If no rank could hold it, the plan is only a
  // forecast under this rank's budgets.
  Settings settings = request.settings;
  settings.search.seed += group.rank();
  settings.checkpoint.clear();
  whole.output.update = Update::plain;
  const auto is_sharded = [](const Distribution& distribution) {
    return distribution.layout == Layout::blocks;
  };
  if (std::ranges::any_of(job.operands, is_sharded) || is_sharded(job.output)) {
    request.demand.forecast = true;
  }
  settings.host_memory = {.bytes = machine.host_budget};
  request.demand.unallocated_result = 0;
  const Schedule schedule =
      plan_job(std::move(whole),
               {settings, request.demand, std::move(request.tree), request.should_stop, job.ranks});
  const std::vector<double> scores = group.gather(score_of(schedule.program));
  const auto best = static_cast<int>(std::ranges::min_element(scores) - scores.begin());
  Tree tree = schedule.tree;
  share_list(group, tree.pairs, best);
  share_list(group, tree.sliced, best);
  return tree;
}

}  // namespace einfold
