#include "path/sweep.h"

#include <set>

#include "path/objective.h"

namespace einfold {
namespace {

constexpr int max_smoothing_passes = 300;
constexpr double smoothing_share = 0.3;  // of the budget

using Holders = std::vector<std::vector<int>>;

// The steps from `source` to each operand. Other components follow, each from its first operand.
std::vector<double> distances_from(int source, const Expression& expression,
                                   const Holders& holders) {
  const int operands = count_of(expression.inputs);
  std::vector<double> distances(operands, -1);
  std::vector<bool> crossed(holders.size());
  std::vector<int> queue{source};
  distances[source] = 0;
  for (int head = 0, unseen = 0; head < operands; ++head) {
    if (head == count_of(queue)) {
      while (distances[unseen] >= 0) ++unseen;
      distances[unseen] = distances[queue.back()] + 1;
      queue.push_back(unseen);
    }
    for (const Label label : expression.inputs[queue[head]].labels) {
      if (crossed[label]) continue;
      crossed[label] = true;
      for (const int next : holders[label]) {
        if (distances[next] >= 0) continue;
        distances[next] = distances[queue[head]] + 1;
        queue.push_back(next);
      }
    }
  }
  return distances;
}

double mean_at(std::span<const int> items, const std::vector<double>& values) {
  double sum = 0;
  for (const int item : items) sum += values[item];
  return sum / std::max(count_of(items), 1);
}

// A coordinate for each operand, in steps along the line between two operands that are far apart.
std::vector<double> places_of(const Expression& expression, const Holders& holders,
                              Generator& random, Budget& budget) {
  const auto from_farthest = [&](const std::vector<double>& distances) {
    const auto farthest = std::ranges::max_element(distances) - distances.begin();
    return distances_from(static_cast<int>(farthest), expression, holders);
  };
  const int operands = count_of(expression.inputs);
  const auto from_anywhere = [&] {
    return distances_from(random.below(operands), expression, holders);
  };
  // On a lattice these are corners, and two neighbouring ones give a front along the rows.
  std::vector<double> places =
      random.below(4) == 0 ? from_anywhere() : from_farthest(from_anywhere());
  std::vector<double> back = from_farthest(from_anywhere());
  if (back == places) back = from_farthest(places);
  const double length = std::ranges::max(places);
  const double pull = std::min(3 * random.uniform(), 1.0);
  for (int i = 0; i < operands; ++i) places[i] += random.uniform() - (pull * back[i]);

  // Diffusion straightens the front, and turns it across the network's longest direction.
  std::vector<double> label_places(holders.size());
  const auto passes = static_cast<int>(random.log_uniform(1, max_smoothing_passes));
  for (int pass = 0; pass < passes && budget.progress() < smoothing_share; ++pass) {
    for (Label label = 0; label < count_of(holders); ++label) {
      label_places[label] = mean_at(holders[label], places);
    }
    for (int i = 0; i < operands; ++i) {
      const Labels& labels = expression.inputs[i].labels;
      if (!labels.empty()) places[i] = mean_at(labels, label_places);
    }
    budget.spend_visits(2 * holders.size());
  }
  const auto [low, high] = std::ranges::minmax(places);
  for (double& place : places) place = high > low ? (place - low) / (high - low) * length : 0;
  return places;
}

class Front {
 public:
  // The operand with the least sum of its delay and the bits that it adds is absorbed next.
  Front(const Expression& expression, const Holders& holders, std::vector<double> delays)
      : expression_(expression),
        holders_(holders),
        bits_(label_bits(expression)),
        ratings_(std::move(delays)) {
    for (const std::vector<int>& operands : holders) waiting_.push_back(count_of(operands));
    for (const Label label : expression.output.labels) ++waiting_[label];
    opened_.resize(holders.size());
    for (int operand = 0; operand < count_of(ratings_); ++operand) {
      ratings_[operand] += bits_of(expression.inputs[operand].labels, bits_);
      queue_.emplace(ratings_[operand], operand);
    }
  }

  int absorb_next() {
    const int operand = queue_.extract(queue_.begin()).value().second;
    for (const Label label : expression_.inputs[operand].labels) {
      if (!opened_[label]) favour_holders(label);  // they no longer add it
      opened_[label] = true;
      if (--waiting_[label] == 1) favour_holders(label);  // the last one removes it
    }
    return operand;
  }

 private:
  void favour_holders(Label label) {
    for (const int operand : holders_[label]) {
      auto entry = queue_.extract({ratings_[operand], operand});
      if (entry.empty()) continue;
      entry.value().first = ratings_[operand] -= bits_[label];
      queue_.insert(std::move(entry));
    }
  }

  const Expression& expression_;
  const Holders& holders_;
  std::vector<double> bits_;
  std::vector<double> ratings_;
  std::vector<int> waiting_;  // for each label: its holders ahead of the front, and the output
  std::vector<bool> opened_;
  std::set<std::pair<double, int>> queue_;
};

}  // namespace

std::optional<Tree> sweep_tree(const Expression& expression, Generator& random, Budget& budget) {
  const Holders holders = holders_of(expression);
  std::vector<double> delays = places_of(expression, holders, random, budget);
  if (budget.exhausted()) return std::nullopt;
  const double stiffness = typical_bits(label_bits(expression)) * random.log_uniform(0.2, 10);
  for (double& delay : delays) delay *= stiffness;

  Front front(expression, holders, std::move(delays));
  const int operands = count_of(expression.inputs);
  Tree tree;
  for (int step = 0, swept = front.absorb_next(); step + 1 < operands; swept = operands + step++) {
    tree.pairs.push_back({swept, front.absorb_next()});
  }
  budget.spend(10.0 * operands);
  return tree;
}

}  // namespace einfold
