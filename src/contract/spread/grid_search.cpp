// The search for a phase's grid.
#include "contract/spread/phase_model.h"

namespace einfold {
namespace {

// With a checkpoint, each rank gets this many cells, unless a cell's time leaves these bounds.
constexpr double durable_waves = 32;
constexpr double least_durable_seconds = 0.02;
constexpr double most_durable_seconds = 60;

// The search gives up after this many doublings without gain. Balance needs several cells a rank.
constexpr int fruitless_doublings = 3;

// A grid may exceed the usual buffer allowance only if the phase gets this many times faster.
constexpr double least_gain = 1.25;

struct Trial {
  Grid grid;
  PhaseModel::Estimate estimate;
};

class GridSearch {
 public:
  GridSearch(const PhaseModel& model, double allowance) : model_(model), allowance_(allowance) {}

  Trial run() const {
    std::vector<Grid> starts = model_.natural_grids();
    starts.push_back(by_factors());
    starts.push_back({.active = model_.job().ranks});
    std::optional<Trial> best;
    const auto rating = [&](const Trial& trial) {
      return std::pair(std::max(trial.estimate.buffer_bytes, allowance_), trial.estimate.score);
    };
    for (const Grid& start : starts) {
      const Trial trial = with_rounds(start);
      if (!best || rating(trial) < rating(*best)) best = trial;
    }
    return best.value();
  }

 private:
  // Gives each prime factor of the rank count to the label whose cut then scores best.
  Grid by_factors() const {
    std::vector<Index> factors;
    for (Index rest = model_.job().ranks, factor = 2; rest > 1; ++factor) {
      for (; rest % factor == 0; rest /= factor) factors.insert(factors.begin(), factor);
    }
    Grid grid;
    for (const Index factor : factors) {
      std::optional<Trial> best;
      for (const Label label : model_.candidates()) {
        const std::optional<Grid> next = grid.with_ways(label, model_.extents()[label], factor);
        if (!next) continue;
        const PhaseModel::Estimate estimate = model_.evaluate(*next, model_.locality(*next));
        if (!best || estimate.score < best->estimate.score) best = {*next, estimate};
      }
      if (best) grid = best->grid;
    }
    return grid;
  }

  // The doubling of a label's rounds that has the least `measure`.
  template <class Measure>
  std::optional<Trial> doubled(const Grid& grid, const PhaseModel::Locality& locality,
                               const Measure& measure) const {
    std::optional<Trial> best;
    for (const Label label : model_.candidates()) {
      const std::optional<Grid> next = grid.with_rounds(label, model_.extents()[label], 2);
      if (!next) continue;
      const PhaseModel::Estimate estimate = model_.evaluate(*next, locality);
      if (!best || measure(estimate) < measure(best->estimate)) best = {*next, estimate};
    }
    return best;
  }

  Trial with_rounds(const Grid& start) const {
    using Estimate = PhaseModel::Estimate;
    const PhaseModel::Locality locality = model_.locality(start);
    Trial trial{start, model_.evaluate(start, locality)};

    while (trial.estimate.buffer_bytes > allowance_) {
      const double pressure = trial.estimate.pressure;
      const auto next = doubled(trial.grid, locality, [&](const Estimate& estimate) {
        return std::pair(estimate.pressure >= pressure,
                         estimate.score * estimate.pressure * estimate.pressure);
      });
      if (!next || next->estimate.pressure >= pressure) break;
      trial = *next;
    }

    // More rounds may still balance the ranks, or hide more of the messages.
    const auto faster = [&](const Estimate& estimate) {
      return std::pair(std::max(estimate.buffer_bytes, allowance_), estimate.score);
    };
    Trial ahead = trial;
    for (int misses = 0; misses < fruitless_doublings; ++misses) {
      const auto next = doubled(ahead.grid, locality, faster);
      if (!next) break;
      ahead = *next;
      if (ahead.estimate.buffer_bytes <= allowance_ &&
          ahead.estimate.score < 0.99 * trial.estimate.score) {
        trial = ahead;
        misses = -1;
      }
    }

    const double longest = std::clamp(trial.estimate.score / durable_waves, least_durable_seconds,
                                      most_durable_seconds);
    while (model_.job().durable && trial.estimate.cell_seconds > longest) {
      const auto next = doubled(trial.grid, locality, faster);
      if (!next || next->estimate.cell_seconds > 0.9 * trial.estimate.cell_seconds) break;
      trial = *next;
    }
    return trial;
  }

  const PhaseModel& model_;
  double allowance_;
};

}  // namespace

Grid choose_grid(const PhaseModel& model) {
  const BufferAllowance allowance = buffer_allowance(model.job());
  const Trial lean = GridSearch(model, allowance.usual).run();
  if (allowance.most <= allowance.usual) return lean.grid;
  const Trial ample = GridSearch(model, allowance.most).run();
  return ample.estimate.score * least_gain < lean.estimate.score ? ample.grid : lean.grid;
}

}  // namespace einfold
