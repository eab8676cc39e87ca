// A contraction over ranks, as plain data that is the same on all of them.
//
// The tree is cut into phases. A phase is a connected piece of it inside a Grid, whose every cell
// is an ordinary job on boxes of the phase's inputs. What a rank lacks of those boxes is fetched,
// and the cell's result goes to the ranks that hold it, or is added there.
#pragma once

#include "contract/schedule/job.h"
#include "contract/spread/grid.h"
#include "machine/machine.h"
#include "path/tree.h"

namespace einfold {

enum class Layout : std::uint8_t {
  copies,  // each rank has all of it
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

  Box box_of(int rank, const Shape& extents) const {
    return layout == Layout::blocks ? blocks[rank] : project(Box::whole(extents), labels);
  }

  double bytes_in(const Shape& extents) const;  // of a box with these extents of the job's labels
  // Where the blocks are slabs along one label, in the order of the ranks.
  std::optional<Cut> as_cut(const Shape& extents) const;
};

struct SpreadJob {
  Job job;  // on the whole tensors
  std::vector<Distribution> operands;
  Distribution output;
  bool output_waits = false;  // it may only be written once the whole result is there
  bool durable = false;       // it has a checkpoint, and may be resumed by other ranks
  bool strips_exponent = false;

  int ranks = 1;
  Machine machine;  // rank 0's, with the least budgets of any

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
  Tree tree{};                // whose operands are those
  Grid grid{};
  Distribution target{};  // where the cells' results go

  bool is_summed = false;      // cells add to the same elements
  bool writes_target = false;  // else results go there by way of a buffer
  bool keeps_sum = false;      // that buffer takes the sum of all the rank's cells, and goes once
  std::vector<int> input_slots{};  // the buffers for each input's box; 0 if it is read in place

  double seconds = 0;          // modelled
  double network_seconds = 0;  // of those, what the cells' own work does not hide
  double bytes_sent = 0;       // by one rank

  int result_slots() const {
    if (writes_target) return 0;
    return grid.waves() > 1 && !keeps_sum ? 2 : 1;
  }
  bool cells_add() const { return is_summed && (writes_target || keeps_sum); }
};

struct Spread {
  Tree tree;
  std::vector<int> cuts{};  // the tensors of the tree, but for its root, that end a phase

  // The operands, then the result of each phase as it is read afterwards. A job with an extent of 0
  // has no phase, and a last tensor of zeros.
  std::vector<Distribution> tensors{};
  std::vector<Phase> phases{};

  bool ends_in_output = false;  // else each rank copies its part of the last tensor there
};

// Chooses the cuts and the grids with the least modelled time.
Spread plan_spread(const SpreadJob& job, const Tree& tree);

// With those of a checkpoint, and its order of the labels of each phase's result, if it has one.
Spread resume_spread(const SpreadJob& job, const Tree& tree, const std::vector<int>& cuts,
                     const std::vector<Grid>& grids, const std::vector<Labels>& layouts);

// The host memory that a rank's buffers for cells may take: as a rule, and where that is much
// faster.
struct BufferAllowance {
  double usual, most;
};
BufferAllowance buffer_allowance(const SpreadJob& job);

}  // namespace einfold
