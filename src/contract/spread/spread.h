// A contraction over ranks, as plain data that is the same on every rank.
//
// The tree is cut into phases. A phase is a connected piece of the tree, divided by a Grid into
// cells. Each cell is an ordinary job on boxes of the phase's inputs. A rank fetches the parts of
// the boxes that it lacks, and sends or adds the cell's result to the ranks that own the result.
#pragma once

#include "contract/schedule/job.h"
#include "contract/spread/grid.h"
#include "machine/machine.h"
#include "path/tree.h"

namespace einfold {

enum class Layout : std::uint8_t {
  copies,  // each rank has the whole tensor
  shared,  // one file, which each rank can reach
  blocks,  // each element is on one rank
};

// How the ranks hold a tensor.
struct Distribution {
  Labels labels;  // the first is the job's unit label, so that even a scalar can be on one rank
  DType dtype;
  Layout layout;
  std::vector<Box> blocks{};  // of each rank
  bool on_gpu = false;
  std::vector<LabelGroup> symmetry{};  // of a phase's result

  Box box_of(int rank, const Shape& extents) const {
    return layout == Layout::blocks ? blocks[rank] : project(Box::whole(extents), labels);
  }

  double bytes_in(const Shape& extents) const;  // of a box with these extents of the job's labels
  // The blocks as a Cut, if the blocks are slabs along one label in rank order.
  std::optional<Cut> as_cut(const Shape& extents) const;
};

struct SpreadJob {
  Job job;  // on the whole tensors
  std::vector<Distribution> operands;
  Distribution output;
  bool output_waits = false;  // the output may be written only once the result is complete
  bool durable = false;       // the job has a checkpoint, which other ranks may resume
  bool strips_exponent = false;

  int ranks = 1;
  Machine machine;  // rank 0's devices and rates, with the smallest budgets of any rank

  // As rank 0 has them. Other ranks may hold the same tensors in other forms.
  std::vector<Sparsity> sparse{};

  // Two labels follow the expression's: one of extent 1, and one that numbers --slices.
  Label unit_label() const { return count_of(job.expression.extents); }
  Label slice_label() const { return unit_label() + 1; }
  static Shape extents_of(const Job& whole) {
    Shape all = whole.expression.extents;
    all.push_back(1);
    all.push_back(whole.slice_range ? whole.slice_range->slices.size() : 1);
    return all;
  }
  Shape extents() const { return extents_of(job); }
};

struct Phase {
  std::vector<int> inputs{};  // in Spread::tensors
  Tree tree{};                // its operands are `inputs`
  Grid grid{};
  Distribution target{};  // where the cells' results go

  bool is_summed = false;          // cells add to the same elements
  DType sum_type{};                // of `target`, unless that is the output
  bool writes_target = false;      // cells write `target` directly, not through a buffer
  bool keeps_sum = false;          // the buffer sums all the rank's cells, and is sent once
  std::vector<int> input_slots{};  // the buffers for each input's box; 0 if it is read in place

  double seconds = 0;          // modelled
  double network_seconds = 0;  // the part of `seconds` spent on messages that no work hides
  double bytes_sent = 0;       // by one rank

  int result_slots() const {
    if (writes_target) return 0;
    return grid.waves() > 1 && !keeps_sum ? 2 : 1;
  }
  bool cells_add() const { return is_summed && (writes_target || keeps_sum); }
};

struct Spread {
  Tree tree;
  std::vector<int> cuts{};  // the tree nodes, other than the root, that end a phase

  // The operands, then the result of each phase as it is read afterwards. A job with an extent of 0
  // has no phase, and a last tensor of zeros.
  std::vector<Distribution> tensors{};
  std::vector<Phase> phases{};

  bool ends_in_output = false;  // else each rank copies its part of the last tensor to the output
};

// Chooses the cuts and the grids with the least modelled time.
Spread plan_spread(const SpreadJob& job, const Tree& tree);

// What a checkpoint stores of a Spread, beside its tree.
struct SpreadChoices {
  std::vector<int> cuts{};
  std::vector<Grid> grids{};
  std::vector<Labels> layouts{};  // of each phase's result; empty in version 1
  std::vector<int> wide{};        // the phases whose sums are wider than the work type
};

SpreadChoices choices_of(const SpreadJob& job, const Spread& spread);
Spread resume_spread(const SpreadJob& job, const Tree& tree, const SpreadChoices& choices);

// Host bytes for a rank's cell buffers: `usual`, or up to `most` if a phase then runs much faster.
struct BufferAllowance {
  double usual, most;
};
BufferAllowance buffer_allowance(const SpreadJob& job);

}  // namespace einfold
