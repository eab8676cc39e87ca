#include "contract/schedule/buffers.h"

namespace einfold {
namespace {

std::string owner_of_storage(const Job& job, int storage) {
  if (storage < job.output_storage()) return concat("operand ", storage);
  return storage == job.output_storage() ? "the output" : "an intermediate";
}

// The tensor that the buffer written by `op` is loaded from, or else stored to.
std::string owner_of_buffer(const Job& job, const Stage& stage, const Op& op) {
  if (op.operation == EINFOLD_CONVERT && op.a.storage >= 0) {
    return owner_of_storage(job, op.a.storage);
  }
  const bool is_result = std::ranges::any_of(stage.ops, [&](const Op& other) {
    return other.at_unit_end && other.a.buffer == op.c.buffer;
  });
  return is_result && stage.result_in_output ? "the output" : "an intermediate";
}

void add_tiles(const Job& job, const Stage& stage, int number, std::vector<NamedBuffer>& all) {
  std::vector<bool> is_listed(stage.buffers.size());
  Index workspace = 0;
  for (const Op& op : stage.ops) {
    workspace = std::max(workspace, op.workspace_bytes);
    if (op.kind == OpKind::chain) {
      Index bytes = stage.buffers[op.b.buffer].slot_bytes;
      for (const Level& level : op.chain.levels)
        bytes += level.result.used() ? stage.buffers[level.result.buffer].slot_bytes : 0;
      all.push_back({bytes, concat("fibres of ", owner_of_storage(job, op.a.storage), ", in stage ",
                                   number)});
    }
    if (op.c.buffer == no_buffer || is_listed[op.c.buffer]) continue;
    is_listed[op.c.buffer] = true;
    const Buffer& buffer = stage.buffers[op.c.buffer];
    Shape shape;
    for (const int dimension : op.c.dimensions) shape.push_back(op.dimensions[dimension].extent);
    all.push_back({buffer.slot_bytes * buffer.slots,
                   concat(counted(buffer.slots, "tile"), " ", format_shape(shape), " of ",
                          owner_of_buffer(job, stage, op), ", in stage ", number)});
  }
  all.push_back({workspace, concat("the kernels' workspace, in stage ", number)});
}

void add_resting_result(const Job& job, const Stage& stage, int number,
                        std::vector<NamedBuffer>& all) {
  Shape shape;
  std::vector<std::string> names;
  Index bytes = size_of(job.work_type) * stage.cost.parts;
  for (const Label label : stage.result_labels) {
    bytes *= shape.emplace_back(job.expression.extents[label]);
    names.push_back(job.expression.names[label]);
  }
  all.push_back(
      {bytes,
       concat(stage.cost.parts > 1 ? "the devices' partial sums [" : "intermediate [",
              join(names, " "), "] of shape ", format_shape(shape), ", after stage ", number)});
}

}  // namespace

std::vector<NamedBuffer> buffers_in(Tier memory, const Job& job, const Program& program) {
  std::vector<NamedBuffer> all;
  const auto fullest = std::ranges::max_element(program.stages, {}, &Stage::arena_bytes);
  int number = 0;
  for (const Stage& stage : program.stages) {
    ++number;
    if (&stage == &*fullest && memory == tier_of(program.devices.front())) {
      add_tiles(job, stage, number, all);
    }
    if (!stage.result_in_output && memory == tier_of(stage.result_home)) {
      add_resting_result(job, stage, number, all);
    }
  }
  if (memory == Tier::host) {
    const Index devices = count_of(program.devices);
    all.push_back({program.staging_in.bytes() * devices, "staging for copies to the devices"});
    all.push_back({program.staging_out.bytes() * devices, "staging for copies from the devices"});
  }
  return all;
}

}  // namespace einfold
