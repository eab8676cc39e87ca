#include <cstring>
#include <iostream>
#include <map>

#include "base/text.h"
#include "contract/run/executor.h"
#include "contract/schedule/arena.h"
#include "contract/schedule/in_place.h"
#include "contract/schedule/lower.h"
#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

// Three blocks, so that a slot never gets the tile that it already holds. Their rows are long
// enough to be copied straight from pinned memory.
constexpr Index side = 112;
constexpr Index block = 40;

// A job on one simulated GPU, all in pinned memory. The host then has nothing to copy, so one
// thread feeds all queues, and their priorities alone decide the order.
class PinnedJob {
 public:
  explicit PinnedJob(LabelledShapes contraction) {
    contraction.extents.assign(3, side);
    for (const char label : std::string("abc")) {
      const bool used = contraction.subscripts().find(label) != std::string::npos;
      if (!used) contraction.extents[label - 'a'] = 1;
    }
    Random random(1);
    std::vector<std::vector<double>> values;
    std::vector<Tensor> operands;
    for (const std::string& term : contraction.inputs) {
      operands.push_back(pinned(contraction.shape_of(term)));
      scatter(values.emplace_back(random_values(random, operands.back().shape)), operands.back());
    }
    out_ = pinned(contraction.shape_of(contraction.output));
    expected_ = naive_einsum(contraction, values);
    const Options options{{"devices", "sim:1"}, {"threads", "1"}};
    planned_ = schedule_of(Plan(contraction.subscripts(), operands, options, &out_).report());
  }

  // The job as one stage with these loops, outermost first, whatever the planner would choose.
  Schedule looped_over(std::string_view letters) const {
    Schedule outline = planned_;
    const Expression& expression = outline.job.expression;
    Tiling tiling;
    for (const char letter : letters) {
      const auto label = static_cast<Label>(std::ranges::find(expression.names, concat(letter)) -
                                            expression.names.begin());
      tiling.loops.push_back({label, side, block});
      tiling.output_loops += has(expression.output.labels, label) ? 1 : 0;
    }
    const Piece piece = whole_piece(outline.job, outline.tree, false);
    const Problem problem{
        piece, expression.extents, outline.machine, DType::float64, {.memory = 0}};
    const Tiled tiled{tiling, TilingModel(problem).evaluate(tiling)};
    outline.program.stages = {lower_stage(problem, tiled, 0, false)};
    outline.program.arena_bytes = outline.program.stages.front().arena_bytes;
    return outline;
  }

  bool goes_wrong_in_some_order(const Schedule& outline) const {
    return std::ranges::any_of(
        std::array{"012", "021", "102", "120", "201", "210"}, [&](auto order) {
          const ScopedVariable priorities("EINFOLD_SIM_ORDER", order);
          release_memory();  // a fresh arena holds poison, and not the last run's right values
          std::memset(memory_.back().get(), 0xFF, expected_.size() * sizeof(double));
          const Figures report = execute(outline.program, outline.machine, storages_, {});
          EXPECT_EQ(report.peak_host_bytes, 0) << "the host took part in the copies";
          return gather(out_) != expected_;
        });
  }

 private:
  Tensor pinned(const Shape& shape) {
    memory_.push_back(Device({Place::sim, 0}).allocate_pinned(checked_volume(shape, 8, "it")));
    storages_.push_back({.memory = memory_.back().get()});
    return {memory_.back().get(), DType::float64, shape, c_order_strides(shape)};
  }

  std::vector<Memory> memory_;
  std::vector<Storage> storages_;
  Tensor out_;
  std::vector<double> expected_;
  Schedule planned_;
};

struct Deletions {
  int harmless = 0;
  int needed = 0;
  int for_a_slot = 0;       // of those needed: a slot is filled again
  int between_buffers = 0;  // of those needed: two buffers share memory
};

void delete_each_wait(const PinnedJob& job, const Schedule& whole, Deletions& deletions) {
  const std::vector<Op>& ops = whole.program.stages.front().ops;
  for (int op = 0; op < count_of(ops); ++op) {
    for (int i = 0; i < count_of(ops[op].waits); ++i) {
      Schedule changed = whole;
      std::vector<Wait>& waits = changed.program.stages.front().ops[op].waits;
      const Wait wait = waits[i];
      waits.erase(waits.begin() + i);
      const std::string fault = fault_in(changed);
      EXPECT_EQ(job.goes_wrong_in_some_order(changed), !fault.empty())
          << "without the wait of " << op << " for " << wait.op << ". " << fault;
      ++(fault.empty() ? deletions.harmless : deletions.needed);
      if (fault.empty()) continue;
      deletions.for_a_slot += wait.buffer != no_buffer && wait.op > op ? 1 : 0;
      deletions.between_buffers += wait.buffer == no_buffer ? 1 : 0;
    }
  }
}

TEST(Waits, DeletingANeededOneIsCaughtByTheVerifierAndByTheSimulator) {
  const std::vector<std::pair<LabelledShapes, std::vector<std::string>>> jobs{
      {{{"ab", "bc"}, "ac", {}}, {"a", "c", "b", "ac", "ca", "ab", "acb", "cab"}},
      {{{"ab", "ab"}, "ab", {}}, {"a", "ab", "ba"}},
      {{{"ab"}, "ba", {}}, {"a", "ab"}},
      {{{"ab", "b"}, "a", {}}, {"a", "b", "ab"}},
      {{{"ab", "bc", "ac"}, "ac", {}}, {"a", "c", "ac", "acb"}},
      {{{"ab", "b", "ac"}, "ac", {}}, {"a", "c", "ac", "ca"}},
      {{{"ab", "bc", "c"}, "a", {}}, {"a", "b", "ab", "ac"}},
      {{{"ab", "ab", "ac", "ac"}, "ac", {}}, {"a", "c", "ac", "cab"}}};
  Deletions deletions;
  for (const auto& [contraction, nests] : jobs) {
    const PinnedJob job(contraction);
    for (const std::string& nest : nests) {
      SCOPED_TRACE(concat(contraction.subscripts(), " in loops over ", nest));
      const Schedule outline = job.looped_over(nest);
      ASSERT_EQ(fault_in(outline), "");
      ASSERT_FALSE(job.goes_wrong_in_some_order(outline));
      delete_each_wait(job, outline, deletions);
    }
  }
  std::cout << deletions.needed << " needed waits, " << deletions.for_a_slot << " for a slot and "
            << deletions.between_buffers << " between buffers; " << deletions.harmless
            << " harmless\n";
  EXPECT_GE(deletions.needed, 100);
  EXPECT_GE(deletions.for_a_slot, 40);
  EXPECT_GE(deletions.between_buffers, 3);
}

class Verifier : public testing::Test {
 protected:
  Schedule outline = PinnedJob({{"ab", "bc"}, "ac", {}}).looped_over("acb");
  Stage& stage = outline.program.stages.front();

  Op& first(OpKind kind) { return *std::ranges::find(stage.ops, kind, &Op::kind); }
};

TEST_F(Verifier, CatchesAnAccessOutsideAStorage) {
  first(OpKind::store).c.offset += 8;
  EXPECT_THAT(fault_in(outline), HasSubstr("leaves storage 2"));
}

TEST_F(Verifier, CatchesATileLargerThanItsBuffer) {
  stage.buffers.front().slot_bytes /= 2;
  EXPECT_THAT(fault_in(outline), HasSubstr("leaves its buffer"));
}

TEST_F(Verifier, CatchesABufferOutsideTheArena) {
  stage.buffers.front().offset = stage.arena_bytes;
  EXPECT_THAT(fault_in(outline), HasSubstr("leaves the arena"));
}

TEST_F(Verifier, CatchesAReadOfUnwrittenMemory) {
  stage.buffers.push_back(stage.buffers[first(OpKind::kernel).a.buffer]);
  first(OpKind::kernel).a.buffer = count_of(stage.buffers) - 1;
  EXPECT_THAT(fault_in(outline), HasSubstr("unwritten"));
}

TEST_F(Verifier, CatchesLiveBuffersThatShareMemory) {
  const Op& product = first(OpKind::kernel);
  stage.buffers[product.a.buffer].offset = stage.buffers[product.c.buffer].offset = 0;
  EXPECT_NE(fault_in(outline), "");
}

TEST_F(Verifier, CatchesEachBudget) {
  outline.machine.scratch_budget = 0;
  outline.machine.host_budget = outline.program.host_bytes();
  outline.machine.device_budget = outline.program.device_bytes();
  EXPECT_EQ(fault_in(outline), "");
  ++outline.program.tier_bytes[static_cast<size_t>(Tier::scratch)];
  EXPECT_THAT(fault_in(outline), HasSubstr("scratch"));
  --outline.machine.host_budget;
  EXPECT_THAT(fault_in(outline), HasSubstr("host budget"));
  --outline.machine.device_budget;
  EXPECT_THAT(fault_in(outline), HasSubstr("device budget"));
}

// Some of the labels 0 to 3 in any order, dense or with gaps.
Value random_value(Random& random, const Shape& extents) {
  Labels labels{0, 1, 2, 3};
  std::ranges::shuffle(labels, random);
  labels.resize(2 + (random() % 2));
  Shape padded;
  for (const Label label : labels) padded.push_back(extents[label] + pick(random, {0, 0, 0, 1}));
  return value_at(labels, {{}, DType::float64, 0, 0, c_order_strides(padded)});
}

// The address of each element, with its index along `label`.
std::multimap<Index, Index> addresses(const Value& value, const Shape& extents, Label label) {
  std::multimap<Index, Index> found{{0, 0}};
  for (int axis = 0; axis < count_of(value.labels); ++axis) {
    std::multimap<Index, Index> grown;
    for (const auto& [address, index] : found) {
      for (Index i = 0; i < extents[value.labels[axis]]; ++i) {
        grown.emplace(address + (i * value.home->strides[axis]),
                      value.labels[axis] == label ? i : index);
      }
    }
    found = grown;
  }
  return found;
}

Shape random_extents(Random& random) {
  Shape extents(4);
  for (Index& extent : extents) extent = pick(random, {2, 3, 4, 4});
  return extents;
}

TEST(InPlace, AnAddressHasOneIndexAlongASeparatingLabel) {
  Random random(1);
  int separating = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Shape extents = random_extents(random);
    const Value read = random_value(random, extents);
    const Value written = random_value(random, extents);
    for (const Label label : separating_labels(read, written, extents)) {
      ++separating;
      const auto reads = addresses(read, extents, label);
      for (const auto& [address, index] : addresses(written, extents, label)) {
        const auto found = reads.find(address);
        ASSERT_TRUE(found == reads.end() || found->second == index) << "trial " << trial;
      }
    }
  }
  EXPECT_GT(separating, 200);
}

TEST(InPlace, AGuestsElementsAreDistinctAndAllItsHosts) {
  Random random(1);
  int lodged = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const Shape extents = random_extents(random);
    const Value host = random_value(random, extents);
    const Labels labels = random_value(random, extents).labels;
    Labels pinned = labels;
    std::erase_if(pinned,
                  [&](Label label) { return !has(host.labels, label) || random() % 2 == 0; });
    const auto strides = strides_inside(host, labels, pinned, extents);
    if (!strides) continue;
    ++lodged;
    auto room = addresses(host, extents, no_label);
    for (const auto& element :
         addresses(value_at(labels, {{}, DType::float64, 0, 0, *strides}), extents, 0)) {
      ASSERT_EQ(room.erase(element.first), 1) << "trial " << trial;
    }
  }
  EXPECT_GT(lodged, 200);
}

TEST(Arena, OnlyTenantsThatNeverMeetShareMemory) {
  ArenaLayout arena(4);
  EXPECT_EQ(arena.place(500, 16, 0, 1), 0);
  EXPECT_EQ(arena.place(100, 256, 1, 2), 512);
  EXPECT_EQ(arena.place(400, 16, 2, 3), 0);
  EXPECT_EQ(arena.place(400, 16, 2, 2, 1000), std::nullopt);
  EXPECT_EQ(arena.size(), 612);
}

TEST(Arena, GivesTheLowestFreeOffset) {
  struct Placed {
    Index begin, end;
    int first, last;
  };
  Random random(5);
  for (const int times : {1, 2, 7, 16, 33}) {
    ArenaLayout arena(times);
    std::vector<Placed> all;
    for (int i = 0; i < 60; ++i) {
      const auto one = static_cast<int>(random() % times);
      const auto other = static_cast<int>(random() % times);
      const auto alignment = pick<Index>(random, {1, 4, 16});
      Placed next{0, static_cast<Index>(1 + (random() % 40)), std::min(one, other),
                  std::max(one, other)};
      const auto collides = [&](const Placed& old) {
        return old.first <= next.last && next.first <= old.last && old.begin < next.end &&
               next.begin < old.end;
      };
      for (; std::ranges::any_of(all, collides); next.end += alignment) next.begin += alignment;
      ASSERT_EQ(arena.place(next.end - next.begin, alignment, next.first, next.last), next.begin);
      all.push_back(next);
    }
  }
}

}  // namespace
}  // namespace einfold
