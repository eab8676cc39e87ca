#include "array/grouping.h"

#include <algorithm>

namespace einfold::arrays {
namespace {

// Most such groups fit one kernel.
constexpr size_t most_group_steps = 112;

// From the least restrictive to the most.
enum class Relation : std::uint8_t { apart, elementwise, crossing };

Relation relation_of(const Step& writer, const View& other, bool other_reduces) {
  if (!writer.out.may_overlap(other)) return Relation::apart;
  const bool is_aligned = !writer.reduces() && !other_reduces && writer.out.is_aligned_with(other);
  return is_aligned ? Relation::elementwise : Relation::crossing;
}

Relation relation_of(const Step& first, const Step& second) {
  Relation relation = relation_of(first, second.out, second.reduces());
  for (const View& input : second.inputs)
    relation = std::max(relation, relation_of(first, input, false));
  for (const View& input : first.inputs)
    relation = std::max(relation, relation_of(second, input, false));
  return relation;
}

// The latest step first.
using Group = std::vector<Step*>;

Relation relation_of(const Step& step, const Group& group) {
  Relation relation = Relation::apart;
  for (const Step* member : group) relation = std::max(relation, relation_of(step, *member));
  return relation;
}

bool has_room_for(const Group& group, const Step& step) {
  const auto reduces_otherwise = [&](const Step* member) {
    return member->reduces() && member->reduced != step.reduced;
  };
  return group.size() < most_group_steps && group[0]->context == step.context &&
         group[0]->out.shape == step.out.shape &&
         (!step.reduces() || std::ranges::none_of(group, reduces_otherwise));
}

// It goes as late as it can, which keeps a temporary in the group that reads it.
void add_earlier_step(std::vector<Group>& groups, Step& step) {
  auto limit = groups.begin();
  Relation relation = Relation::apart;
  while (limit != groups.end() && (relation = relation_of(step, *limit)) == Relation::apart)
    ++limit;
  if (relation == Relation::elementwise && has_room_for(*limit, step))
    return limit->push_back(&step);
  for (auto group = limit; group != groups.begin();) {
    if (has_room_for(*--group, step)) return group->push_back(&step);
  }
  groups.insert(limit, {&step});
}

void note_reads(const Step& step, int number) {
  for (const View& input : step.inputs) {
    if (input.store) input.store->last_reader = number;
  }
}

}  // namespace

std::vector<int> group_steps(std::vector<Step>& steps) {
  for (const Step& step : steps) {
    note_reads(step, -1);
    step.out.store->last_reader = -1;
  }
  std::vector<Group> groups;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (!is_read_from(*step->out.store, 0)) continue;
    note_reads(*step, 0);
    add_earlier_step(groups, *step);
  }
  std::vector<Step> ordered;
  ordered.reserve(steps.size());
  std::vector<int> ends;
  for (const Group& group : groups) {
    for (auto step = group.rbegin(); step != group.rend(); ++step) {
      note_reads(**step, count_of(ordered));
      ordered.push_back(std::move(**step));
    }
    ends.push_back(count_of(ordered));
  }
  steps = std::move(ordered);
  return ends;
}

}  // namespace einfold::arrays
