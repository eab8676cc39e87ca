// The model of time, traffic and memory by which the grids of a phase are judged.
#pragma once

#include "contract/spread/spread.h"

namespace einfold {

class PhaseModel {
 public:
  // `labels` are the result's. `output` is given for the last phase.
  PhaseModel(const SpreadJob& job, std::span<const Distribution> tensors, const Phase& phase,
             Labels labels, const Distribution* output);

  // Where a grid puts the data. Finding that visits every rank, but more rounds do not change it.
  struct Locality {
    Distribution target;
    std::vector<double> remote;  // for each input, then the target: the share that is elsewhere
  };
  Locality locality(const Grid& grid) const;

  struct Estimate {
    double score = 0;  // the seconds, with a penalty for idle ranks
    double buffer_bytes = 0;
    double pressure = 0;  // of one slot each: unlike the bytes, it falls whenever a box shrinks
    double cell_seconds = 0;
  };

  // Fills in the rest of `phase` too, if one is given.
  Estimate evaluate(const Grid& grid, const Locality& locality, Phase* phase = nullptr) const;

  const SpreadJob& job() const { return job_; }
  const Shape& extents() const { return extents_; }
  const Labels& candidates() const { return candidates_; }  // to be cut

  // The grids in which a sharded tensor stays where it is.
  std::vector<Grid> natural_grids() const;

 private:
  struct Step {
    Labels all, left, right, result;
  };

  void choose_steps(const Phase& phase);
  double cell_seconds(Shape cell) const;
  bool is_summed(const Grid& grid, bool over_ways) const;

  const SpreadJob& job_;
  Shape extents_;
  std::vector<const Distribution*> inputs_;
  Labels labels_;
  const Distribution* output_;
  Labels sliced_;
  std::vector<Step> steps_;
  int other_steps_ = 0;
  Labels candidates_;
};

// The best grid that a greedy search finds within the job's buffer_allowance().
Grid choose_grid(const PhaseModel& model);

}  // namespace einfold
