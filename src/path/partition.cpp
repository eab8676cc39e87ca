#include "path/partition.h"

#include <algorithm>
#include <array>
#include <queue>

namespace einfold {
namespace {

constexpr int coarsest_vertices = 24;
constexpr int coarsest_attempts = 4;
constexpr int max_passes = 4;

// A pass gives up after this many moves without a new best cut.
constexpr int patience = 40;

// Larger nets say little about which two vertices belong together.
constexpr size_t max_matched_pins = 32;

using Incidence = std::vector<std::vector<int>>;

Incidence incidence_of(const Hypergraph& graph) {
  Incidence incidence(graph.weights.size());
  for (int net = 0; net < count_of(graph.nets); ++net) {
    for (const int pin : graph.nets[net].pins) incidence[pin].push_back(net);
  }
  return incidence;
}

// For each vertex, the number of its pair. Light vertices with heavy nets between them pair up.
std::vector<int> match(const Hypergraph& graph, const Incidence& incidence, Generator& random) {
  std::vector<int> groups(graph.weights.size(), -1);
  std::vector<double> ties(groups.size());
  std::vector<int> neighbours;
  int count = 0;
  for (const int vertex : random.permutation(count_of(groups))) {
    if (groups[vertex] >= 0) continue;
    groups[vertex] = count++;
    for (const int index : incidence[vertex]) {
      const Hypergraph::Net& net = graph.nets[index];
      if (net.pins.size() > max_matched_pins) continue;
      for (const int pin : net.pins) {
        if (groups[pin] >= 0 || graph.weights[pin] == 0 || graph.weights[vertex] == 0) continue;
        ties[pin] += net.weight / ((count_of(net.pins) - 1) * graph.weights[pin]);
        neighbours.push_back(pin);
      }
    }
    if (neighbours.empty()) continue;
    groups[std::ranges::max(neighbours, {}, [&](int pin) { return ties[pin]; })] = groups[vertex];
    for (const int pin : neighbours) ties[pin] = 0;
    neighbours.clear();
  }
  return groups;
}

Hypergraph coarsen(const Hypergraph& graph, const std::vector<int>& groups) {
  Hypergraph coarse{std::vector<int>(std::ranges::max(groups) + 1), {}};
  for (int vertex = 0; vertex < count_of(groups); ++vertex) {
    coarse.weights[groups[vertex]] += graph.weights[vertex];
  }
  std::vector<int> pins;
  for (const Hypergraph::Net& net : graph.nets) {
    pins.clear();
    for (const int pin : net.pins) pins.push_back(groups[pin]);
    std::ranges::sort(pins);
    pins.erase(std::ranges::unique(pins).begin(), pins.end());
    if (pins.size() > 1) coarse.nets.push_back({net.weight, pins});
  }
  return coarse;
}

class Refiner {
 public:
  // The weight that the lighter side lacks, then the cut.
  using Badness = std::pair<int, double>;

  Refiner(const Hypergraph& graph, const Incidence& incidence, int min_weight, Sides sides)
      : graph_(graph),
        incidence_(incidence),
        min_weight_(min_weight),
        sides_(std::move(sides)),
        counts_(graph.nets.size()),
        gains_(sides_.size()) {
    for (int vertex = 0; vertex < count_of(sides_); ++vertex) {
      weights_[sides_[vertex]] += graph.weights[vertex];
      for (const int net : incidence[vertex]) ++counts_[net][sides_[vertex]];
    }
    for (int net = 0; net < count_of(counts_); ++net) account(net, 1);
  }

  Badness badness() const {
    return {std::max(0, min_weight_ - std::min(weights_[0], weights_[1])), cut_};
  }
  const Sides& sides() const { return sides_; }

  void refine(Generator& random, Budget& budget) {
    for (int i = 0; i < max_passes && pass(random, budget);) ++i;
  }

 private:
  using Queue = std::priority_queue<std::tuple<double, int, int>>;  // gain, recency, vertex

  // Adds or removes a net's part in the cut and in its pins' gains.
  void account(int net, double sign) {
    const std::array<int, 2>& count = counts_[net];
    const double weight = sign * graph_.nets[net].weight;
    if (count[0] > 0 && count[1] > 0) cut_ += weight;
    if (count[0] > 1 && count[1] > 1) return;
    for (const int pin : graph_.nets[net].pins) {
      if (count[sides_[pin]] == 1) gains_[pin] += weight;
      if (count[1 - sides_[pin]] == 0) gains_[pin] -= weight;
    }
  }

  void flip(int vertex) {
    const int from = sides_[vertex];
    for (const int net : incidence_[vertex]) account(net, -1);
    sides_[vertex] ^= 1;
    weights_[from] -= graph_.weights[vertex];
    weights_[1 - from] += graph_.weights[vertex];
    for (const int net : incidence_[vertex]) {
      --counts_[net][from];
      ++counts_[net][1 - from];
      account(net, 1);
    }
  }

  void offer(int vertex) { queues_[sides_[vertex]].emplace(gains_[vertex], ++offers_, vertex); }

  void offer_neighbours(int vertex) {
    for (const int net : incidence_[vertex]) {
      // Only these counts change a gain.
      if (counts_[net][sides_[vertex]] > 2 && counts_[net][1 - sides_[vertex]] > 1) continue;
      for (const int pin : graph_.nets[net].pins) {
        if (!locked_[pin]) offer(pin);
      }
    }
  }

  // The free vertex that gains most, from a side that is not too light already. Or -1.
  int best_move() {
    int best = -1;
    for (const int side : {0, 1}) {
      Queue& queue = queues_[side];
      for (; weights_[side] >= min_weight_ && !queue.empty(); queue.pop()) {
        const auto [gain, recency, vertex] = queue.top();
        if (locked_[vertex] || gain != gains_[vertex]) continue;
        if (best < 0 || gain > gains_[best]) best = vertex;
        break;
      }
    }
    return best;
  }

  // Moves each vertex at most once, even uphill, and returns to the best state on the way.
  bool pass(Generator& random, Budget& budget) {
    queues_ = {};
    offers_ = 0;
    locked_.assign(sides_.size(), false);
    for (const int vertex : random.permutation(count_of(sides_))) offer(vertex);
    const Badness before = badness();
    Badness best = before;
    std::vector<int> since_best;
    for (int vertex = best_move(); vertex >= 0 && since_best.size() < patience;
         vertex = best_move()) {
      locked_[vertex] = true;
      flip(vertex);
      offer_neighbours(vertex);
      since_best.push_back(vertex);
      if (badness() < best) {
        best = badness();
        since_best.clear();
      }
    }
    for (const int vertex : since_best) flip(vertex);
    budget.spend(2.0 * offers_);
    return best < before;
  }

  const Hypergraph& graph_;
  const Incidence& incidence_;
  int min_weight_;
  Sides sides_;
  std::vector<std::array<int, 2>> counts_;  // each net's pins on each side
  std::vector<double> gains_;
  std::array<int, 2> weights_{};
  double cut_ = 0;
  std::array<Queue, 2> queues_;
  int offers_ = 0;
  std::vector<bool> locked_;
};

// Refinement grows a side from one vertex, since the balance comes before the cut.
Sides split_directly(const Hypergraph& graph, const Incidence& incidence, int min_weight,
                     Generator& random, Budget& budget) {
  Sides best;
  Refiner::Badness least;
  for (int attempt = 0; attempt < coarsest_attempts; ++attempt) {
    Sides seed(graph.weights.size());
    seed[random.below(count_of(seed))] = 1;
    Refiner refiner(graph, incidence, min_weight, std::move(seed));
    refiner.refine(random, budget);
    if (attempt > 0 && refiner.badness() >= least) continue;
    least = refiner.badness();
    best = refiner.sides();
  }
  return best;
}

}  // namespace

Sides bipartition(const Hypergraph& graph, int min_weight, Generator& random, Budget& budget) {
  const Incidence incidence = incidence_of(graph);
  const int vertices = count_of(graph.weights);
  budget.spend(4.0 * (vertices + count_of(graph.nets)));
  if (vertices <= coarsest_vertices)
    return split_directly(graph, incidence, min_weight, random, budget);
  const std::vector<int> groups = match(graph, incidence, random);
  const Hypergraph coarse = coarsen(graph, groups);
  const bool stalled = count_of(coarse.weights) > vertices - (vertices / 10);
  if (stalled) return split_directly(graph, incidence, min_weight, random, budget);

  const Sides coarse_sides = bipartition(coarse, min_weight, random, budget);
  Sides sides;
  for (const int group : groups) sides.push_back(coarse_sides[group]);
  Refiner refiner(graph, incidence, min_weight, std::move(sides));
  if (!budget.exhausted()) refiner.refine(random, budget);
  return refiner.sides();
}

}  // namespace einfold
