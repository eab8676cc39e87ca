// A checkpoint's stored choices, lowered again.
#include <regex>

#include "base/text.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/checkpoint/digest.h"
#include "contract/schedule/assemble.h"
#include "contract/schedule/compile.h"
#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

Schedule durable_plan(const char* subscripts, const std::vector<Shape>& shapes,
                      const std::string& folder) {
  std::vector<Tensor> operands;
  for (const Shape& shape : shapes) operands.push_back({.shape = shape});
  const Options options{{"devices", "sim:2"},
                        {"device-memory", "64KiB"},
                        {"host-memory", "1MiB"},
                        {"checkpoint", folder}};
  return schedule_of(Plan(subscripts, operands, options).report());
}

std::string state_of(const Schedule& plan) {
  CheckpointState state = CheckpointState::initial(plan.job, plan.tree, plan.program.stages.size());
  state.choices = std::make_shared<const ProgramChoices>(plan.program.choices);
  state.machine = plan.machine;
  return StateFile{}.format(state, plan.job);
}

// Every operation with its axes and places, which is all that decides the result's bits.
std::string listing_of(const Program& program) {
  std::string text = digest_of_program(program);
  for (const Stage& stage : program.stages) {
    for (const Buffer& buffer : stage.buffers)
      text += concat(" ", buffer.offset, "-", buffer.end());
    for (const Op& op : stage.ops) {
      text += concat("\n", +op.operation, " ", op.depth, " ", op.workspace_bytes, " ", op.c.offset);
      for (const Axis& axis : axes_of(op, full_extents(op))) {
        text += concat(" ", axis.extent, ":", axis.a, ",", axis.b, ",", axis.c);
      }
    }
  }
  return text;
}

TEST(Choices, GiveTheSameProgramWhereOtherRatesWouldPlanAnother) {
  const TemporaryFolder folder;
  const Schedule plan = durable_plan("ijk,il,jm,kn->lmn",
                                     {{40, 40, 40}, {40, 40}, {40, 40}, {40, 40}}, folder.path());
  folder.write("einfold.state", state_of(plan));
  Machine other = plan.machine;
  other.rates.file_bandwidth /= 1e6;
  other.rates.float64_flops *= 1e3;
  ASSERT_NE(digest_of_program(compile(plan.job, plan.tree, other)),
            digest_of_program(plan.program));

  Job job = plan.job;
  job.choices = read_checkpoint({folder.path()}, job).value().choices;
  const Schedule resumed{job, plan.tree, other, compile(job, plan.tree, other)};
  EXPECT_EQ(listing_of(resumed.program), listing_of(plan.program));
  EXPECT_EQ(state_of(resumed), state_of(plan));  // with the times that divide its sums
  EXPECT_EQ(fault_in(resumed), "");
}

TEST(SlowChoices, WithAnyNumberChangedAreDroppedOrCanBeLowered) {
  const TemporaryFolder folder;
  const Schedule plan = durable_plan("ia,ab,b->i", {{2, 9000}, {9000, 8}, {8}}, folder.path());
  const std::string line = split(state_of(plan), '\n')[1];
  const std::regex number("[ \\[][0-9]+");
  int dropped = 0;
  int lowered = 0;
  for (std::sregex_iterator at(line.begin(), line.end(), number), end; at != end; ++at) {
    for (const char* other : {"-1", "0", "1", "2", "3", "2305843009213693952"}) {
      const std::string changed =
          std::string(line).replace(at->position() + 1, at->length() - 1, other);
      folder.write("einfold.state",
                   concat("einfold checkpoint 2 ", digest_of_text(changed), "\n", changed, "\n"));
      const auto found = read_checkpoint({folder.path()}, plan.job);
      ++(found && reassemble(plan.job, plan.machine, *found->choices) ? lowered : dropped);
    }
  }
  EXPECT_GT(dropped, 100);
  EXPECT_GT(lowered, 100);
}

}  // namespace
}  // namespace einfold
