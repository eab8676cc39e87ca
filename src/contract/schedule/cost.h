// The model of time and memory by which tilings and cuts are judged.
#pragma once

#include "contract/schedule/body.h"

namespace einfold {

struct Cost {
  double seconds = 0;
  double score = 0;  // the seconds, with penalties for idle devices and long kernels
  double kernel_seconds = 0;
  double copy_seconds = 0;  // over the link or with files, as if no kernel overlapped them
  double memory = 0;

  // The sum of squared tile sizes. Unlike the peak memory, the sum falls whenever a tile shrinks.
  double pressure = 0;

  double flops = 0;
  double bytes_in = 0;  // on GPUs, these two count the host link
  double bytes_out = 0;
  double bytes_between = 0;  // the GPUs
  int devices = 1;
  int parts = 1;

  // The time to run once each step and load that is hoisted out of the innermost loop.
  double hoisted_seconds = 0;
};

// One step of a stage, over all iterations.
struct StepCost {
  int number;  // of its value in the whole tree
  double flops;
  double seconds;
  double bytes;       // of one tile of its result
  double live_bytes;  // of all buffers while the step runs
};

class TilingModel {
 public:
  explicit TilingModel(const Problem& problem);

  Cost evaluate(const Tiling& tiling);

  // In the order in which the steps run.
  std::vector<StepCost> profile(const Tiling& tiling);

  // As arranged by the latest evaluate().
  const Body& body() const { return body_; }

  // How fast each device does that tiling's units, if they are to be dealt unequally.
  const std::vector<double>& paces() const { return paces_; }

 private:
  struct Totals;

  double element_bytes(int value) const;
  double mean_elements(const Labels& labels, int depth) const;
  double run_bytes(int index) const;
  double traffic_of(int value) const;
  double store_seconds(int index, double bytes, double run_cost) const;
  double computed_share(int index, const Diagonal& diagonal, const SymmetricSplit& split) const;
  std::pair<double, double> loaded_shares(int index, int depth) const;
  void add_step(int index, Totals& totals) const;
  void add_level(int index, Totals& totals) const;
  void add_trees(const Chain& chain, Totals& totals) const;
  double packed_seconds(int index, int depth) const;
  void add_images(Totals& totals) const;
  double foreign_share(int index) const;
  double add_gpu_transfer(int index, double bytes, double times, Cost& cost) const;
  void add_transfer(int index, Totals& totals) const;
  void deal_by_pace(double units, Cost& cost);

  const Problem& problem_;
  Body body_;
  std::vector<Labels> step_labels_;

  // For each depth: how often work at that depth is done on the busiest device, and on all.
  std::vector<double> on_one_;
  std::vector<double> on_all_;
  const Tiling* tiling_ = nullptr;  // while it is evaluated
  std::vector<Index> blocks_;
  std::vector<double> mean_blocks_;
  bool sums_in_loops_ = false;
  std::vector<double> paces_;
};

// The first unit of `device`, when each gets a range of units in proportion to its pace.
double first_unit(double units, std::span<const double> paces, int device);

// Real operations for each position of a step's labels.
double flops_per_position(einfold_operation operation, DType dtype);

// The bytes that a kernel is modelled to move for a tensor that lies in runs of `run_bytes`.
double strided_traffic(double bytes, double run_bytes);

}  // namespace einfold
