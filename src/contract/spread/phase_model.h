// The model of time, traffic and memory by which the grids of a phase are judged.
#pragma once

#include "contract/spread/spread.h"

namespace einfold {

class PhaseModel {
 public:
  // `labels` are the result's. `output` is given for the last phase.
  PhaseModel(const SpreadJob& job, std::span<const Distribution> tensors, const Phase& phase,
             Labels labels, const Distribution* output);

  // A resumed sum keeps the type in which it was saved, whatever the budget is now.
  void fix_width(bool is_wide) { is_wide_ = is_wide; }

  // Where a grid puts the data. Costs a visit to every rank, but is the same for any rounds.
  struct Locality {
    Distribution target;
    std::vector<double> remote;  // for each input, then the target: the share on other ranks
  };
  Locality locality(const Grid& grid) const;

  struct Estimate {
    double score = 0;  // the seconds, with a penalty for idle ranks
    double buffer_bytes = 0;
    double pressure = 0;  // bytes with one slot for each buffer; falls whenever a box shrinks
    double cell_seconds = 0;
  };

  // Also records the grid, its buffers and its figures in `phase`, if given.
  Estimate evaluate(const Grid& grid, const Locality& locality, Phase* phase = nullptr) const;

  const SpreadJob& job() const { return job_; }
  const Shape& extents() const { return extents_; }
  const Labels& candidates() const { return candidates_; }  // the labels that may be cut

  // The grids that match a sharded tensor's blocks, so that the tensor need not move.
  std::vector<Grid> natural_grids() const;

 private:
  struct Step {
    Labels all, left, right, result;
  };

  void choose_steps(const Phase& phase);
  double cell_seconds(Shape cell) const;
  double structured_cell_seconds(const Shape& cell) const;
  DType sum_type_of(const Grid& grid, const Distribution& target) const;
  bool is_summed(const Grid& grid, bool over_ways) const;

  const SpreadJob& job_;
  Shape extents_;
  std::span<const Distribution> tensors_;
  std::vector<int> input_places_;  // in those
  std::vector<const Distribution*> inputs_;
  Labels labels_;
  const Distribution* output_;
  Tree tree_;
  std::vector<Sparsity> sparse_;  // each names its place among the inputs
  std::vector<Step> steps_;
  int other_steps_ = 0;
  Labels candidates_;
  std::optional<bool> is_wide_;
};

// The best grid that a greedy search finds within the job's buffer_allowance().
Grid choose_grid(const PhaseModel& model);

}  // namespace einfold
