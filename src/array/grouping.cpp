#include "array/grouping.h"

#include <algorithm>
#include <ranges>

#include "array/tiled_products.h"
#include "base/errors.h"
#include "ranks/group.h"

namespace einfold::arrays {
namespace {

// A group of up to this many steps usually fits one kernel.
constexpr size_t most_group_steps = 112;

constexpr int most_groups_passed = 1;

// From the least restrictive to the most.
enum class Relation : std::uint8_t { apart, elementwise, overlapping };

Relation relation_of(const Step& writer, const View& other, bool other_reduces) {
  if (!writer.out.may_overlap(other)) return Relation::apart;
  const bool is_aligned = !writer.reduces() && !other_reduces && writer.out.is_aligned_with(other);
  return is_aligned ? Relation::elementwise : Relation::overlapping;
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
using Batch = std::vector<Step*>;

Relation relation_of(const Step& step, const Batch& group) {
  Relation relation = Relation::apart;
  for (const Step* member : group) relation = std::max(relation, relation_of(step, *member));
  return relation;
}

bool has_room_for(const Batch& group, const Step& step) {
  const auto reduces_otherwise = [&](const Step* member) {
    return member->reduces() && member->reduced != step.reduced;
  };
  return !step.product && !group[0]->product && group.size() < most_group_steps &&
         group[0]->context == step.context && group[0]->out.shape == step.out.shape &&
         (!step.reduces() || std::ranges::none_of(group, reduces_otherwise));
}

// The elements of the largest array that stays in memory only because the step is yet to read it.
Index elements_kept_by(const Step& step) {
  Index elements = 0;
  for (const View& input : step.inputs) {
    if (input.base && !input.base->is_held)
      elements = std::max(elements, input.base->bytes / size_of(input.dtype));
  }
  return elements;
}

// Puts the step in the latest group possible, which fuses a temporary with its reader. A step that
// keeps a dropped array alive passes few groups, or a loop's arrays would pile up in memory.
void add_earlier_step(std::vector<Batch>& groups, Step& step) {
  const Index kept = elements_kept_by(step);
  auto limit = groups.begin();
  Relation relation = Relation::apart;
  for (int passed = 0; limit != groups.end(); ++limit) {
    relation = relation_of(step, *limit);
    if (kept > 0 && 2 * limit->front()->out.size() >= kept) ++passed;
    if (relation != Relation::apart || passed > most_groups_passed) break;
  }
  if (relation == Relation::elementwise && has_room_for(*limit, step))
    return limit->push_back(&step);
  for (auto group = limit; group != groups.begin();) {
    if (has_room_for(*--group, step)) return group->push_back(&step);
  }
  groups.insert(limit, {&step});
}

// The one group that reads the product's result, if the product can be put off until then and be
// computed a tile at a time.
Batch* only_reader(const Step& product, std::span<Batch> later) {
  const ArrayData* result = product.out.base.get();
  Batch* reader = nullptr;
  bool is_outdated = false;  // an operand has been written
  for (Batch& group : later) {
    for (const Step* step : group) {
      if (step->out.base.get() == result) return nullptr;
      for (const View& operand : product.inputs)
        is_outdated = is_outdated || step->out.may_overlap(operand);
      for (const View& input : step->inputs) {
        if (input.base.get() != result) continue;
        if ((reader != nullptr && reader != &group) || step->product ||
            step->context != product.context || !reads_whole_product(input, product))
          return nullptr;
        reader = &group;
      }
    }
    if (reader == &group && is_outdated) return nullptr;
  }
  return reader;
}

// Moves each product that nothing keeps to the front of the group that reads it.
void join_products(std::vector<Batch>& groups) {
  for (size_t i = groups.size(); i-- > 0;) {
    Step& step = *groups[i].front();
    if (!step.product || step.out.base->is_held || step.out.base->is_shared) continue;
    Batch* reader = only_reader(step, std::span(groups).subspan(i + 1));
    if (reader == nullptr) continue;
    reader->push_back(&step);
    groups.erase(groups.begin() + static_cast<Index>(i));
  }
}

void note_reads(const Step& step, int number) {
  for (const View& input : step.inputs) {
    if (input.base) input.base->last_reader = number;
  }
}

// A base counts as held if any rank holds it, since the ranks collect garbage at different times.
void agree_on_holders(std::span<const Step> steps, Group& ranks) {
  std::vector<ArrayData*> bases;
  std::string flags;
  for (const Step& step : steps) {
    if (step.context->group.get() != &ranks) continue;
    for_each_base(step, [&](ArrayData& base) {
      bases.push_back(&base);
      flags += base.is_held ? '+' : '-';
    });
  }
  ranks.together([&] {
    for (const std::string& theirs : ranks.gather_text(flags)) {
      if (theirs.size() != flags.size()) {
        fail_value(
            "the ranks have not made the same operations on arrays. Make every call on all of "
            "them, printing too, or use the option comm=none.");
      }
      for (size_t i = 0; i < bases.size(); ++i) {
        if (theirs[i] == '+') bases[i]->is_held = true;
      }
    }
  });
}

}  // namespace

bool can_share_a_delayed_pass(std::span<const Step> first, std::span<const Step> second) {
  if (first[0].context != second[0].context || first[0].out.shape != second[0].out.shape)
    return false;
  for (const Step& earlier : first) {
    for (const Step& later : second) {
      if (earlier.reduces() && later.reduces() && earlier.reduced != later.reduced) return false;
      if (relation_of(earlier, later) != Relation::overlapping) continue;
      const auto crosses = [&](const View& input) {
        return relation_of(earlier, input, false) == Relation::overlapping;
      };
      if (later.reduces() || later.out.base->storage.stripes == nullptr ||
          relation_of(earlier, later.out, false) == Relation::overlapping ||
          std::ranges::any_of(later.inputs, crosses)) {
        return false;
      }
    }
  }
  return true;
}

std::vector<int> group_steps(std::vector<Step>& steps) {
  std::vector<Group*> communicators;
  for (const Step& step : steps) {
    for_each_base(step, [](ArrayData& base) { base.last_reader = -1; });
    Group* ranks = step.context->group.get();
    if (ranks != nullptr && std::ranges::count(communicators, ranks) == 0)
      communicators.push_back(ranks);
  }
  for (Group* ranks : communicators) agree_on_holders(steps, *ranks);
  std::vector<Batch> groups;
  for (Step& step : std::views::reverse(steps)) {
    if (!is_read_from(*step.out.base, 0)) continue;
    note_reads(step, 0);
    add_earlier_step(groups, step);
  }
  join_products(groups);
  std::vector<Step> ordered;
  ordered.reserve(steps.size());
  std::vector<int> ends;
  for (const Batch& group : groups) {
    for (Step* step : std::views::reverse(group)) {
      note_reads(*step, count_of(ordered));
      ordered.push_back(std::move(*step));
    }
    ends.push_back(count_of(ordered));
  }
  steps = std::move(ordered);
  return ends;
}

}  // namespace einfold::arrays
