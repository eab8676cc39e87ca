#include "path/greedy.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <set>
#include <tuple>

namespace einfold {
namespace {

// A label on thousands of tensors would make all their pairs candidates; its smallest few will do.
constexpr int max_partners_per_label = 8;

// Keeps sums and differences of sizes finite.
constexpr double largest_size = 1e300;

constexpr size_t visits_per_candidate = 100;

// Rates a pair by the sizes of its result and its two tensors. The lowest rating goes first.
using Rating = std::function<double(double, double, double)>;

class Greedy {
 public:
  Greedy(const Expression& expression, Rating rating, Budget* budget)
      : expression_(expression),
        rating_(std::move(rating)),
        budget_(budget),
        tracker_(expression),
        holders_(expression.extents.size()) {}

  std::optional<Tree> run() {
    for (int operand = 0; operand < count_of(expression_.inputs); ++operand) add(operand);
    while (live_.size() > 1) {
      if (budget_ != nullptr && budget_->exhausted()) return std::nullopt;
      if (candidates_.empty()) {
        contract(live_.begin()->second, std::next(live_.begin())->second);
        continue;
      }
      const auto [rating, left, right] = candidates_.top();
      candidates_.pop();
      if (live_.contains(entry(left)) && live_.contains(entry(right))) contract(left, right);
    }
    return std::move(tree_);
  }

 private:
  using BySize = std::set<std::pair<double, int>>;
  using Candidate = std::tuple<double, int, int>;

  double size(const Labels& labels) const {
    return std::min(expression_.volume(labels), largest_size);
  }
  std::pair<double, int> entry(int tensor) const { return {sizes_[tensor], tensor}; }

  void add(int tensor) {
    sizes_.push_back(size(tracker_.labels(tensor)));
    std::set<int> partners;
    for (const Label label : tracker_.labels(tensor)) {
      int taken = 0;
      for (const auto& holder : holders_[label]) {
        if (taken++ == max_partners_per_label) break;
        partners.insert(holder.second);
      }
      holders_[label].insert(entry(tensor));
    }
    for (const int partner : partners) {
      const Labels result = tracker_.result_labels(partner, tensor);
      candidates_.emplace(rating_(size(result), sizes_[partner], sizes_[tensor]), partner, tensor);
      if (budget_ != nullptr) budget_->spend_visits(visits_per_candidate + (2 * result.size()));
    }
    live_.insert(entry(tensor));
  }

  void contract(int left, int right) {
    for (const int tensor : {left, right}) {
      live_.erase(entry(tensor));
      for (const Label label : tracker_.labels(tensor)) holders_[label].erase(entry(tensor));
    }
    tree_.pairs.push_back({left, right});
    add(tracker_.consume(left, right));
  }

  const Expression& expression_;
  Rating rating_;
  Budget* budget_;
  LabelTracker tracker_;
  std::vector<double> sizes_;
  std::vector<BySize> holders_;
  BySize live_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
  Tree tree_;
};

}  // namespace

Tree greedy_tree(const Expression& expression) {
  const auto growth = [](double result, double left, double right) {
    return result - left - right;
  };
  return Greedy(expression, growth, nullptr).run().value_or(Tree{});
}

std::optional<Tree> random_greedy_tree(const Expression& expression, Generator& random,
                                       Budget& budget) {
  const double credit = random.log_uniform(0.3, 8);
  const double temperature = random.log_uniform(0.01, 1);
  const auto noisy_growth = [&](double result, double left, double right) {
    return std::asinh(result - (credit * (left + right))) - (temperature * random.gumbel());
  };
  return Greedy(expression, noisy_growth, &budget).run();
}

}  // namespace einfold
