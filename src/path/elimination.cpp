#include "path/elimination.h"

#include <set>

#include "path/builder.h"

namespace einfold {
namespace {

// A label with more holders than this is summed last, unrated, which keeps the time near linear.
constexpr size_t max_rated_holders = 256;

class LabelElimination {
 public:
  LabelElimination(const Expression& expression, Generator& random, Budget& budget)
      : budget_(budget),
        builder_(expression, budget),
        credit_(random.below(2) == 0 ? 0 : random.uniform()),
        ratings_(expression.extents.size()),
        seen_(expression.extents.size(), -1),
        rated_(expression.extents.size()) {
    const double temperature = random.log_uniform(0.01, 1);
    for (Label label = 0; label < count_of(rated_); ++label) {
      noise_.push_back(temperature * random.gumbel());
      rated_[label] = builder_.holders(label).size() <= max_rated_holders;
    }
    for (const Label label : expression.output.labels) rated_[label] = false;
  }

  std::optional<Tree> run() {
    for (Label label = 0; label < count_of(rated_); ++label) rate(label);
    while (!queue_.empty()) {
      if (budget_.exhausted()) return std::nullopt;
      const Label label = queue_.extract(queue_.begin()).value().second;
      if (builder_.holders(label).size() < 2) continue;
      const Labels touched = builder_.labels(builder_.contract_all(builder_.holders(label)));
      for (const Label neighbour : touched) rate(neighbour);
    }
    builder_.contract_all(builder_.live_tensors());
    return builder_.tree();
  }

 private:
  void rate(Label label) {
    if (!rated_[label]) return;
    queue_.erase({ratings_[label], label});
    ++visit_;
    double joint = 0;
    double largest = 0;
    for (const int tensor : builder_.holders(label)) {
      largest = std::max(largest, builder_.size(tensor));
      for (const Label other : builder_.labels(tensor)) {
        if (std::exchange(seen_[other], visit_) != visit_) joint += builder_.bits()[other];
      }
      budget_.spend_visits(20 + builder_.labels(tensor).size());
    }
    ratings_[label] = joint - (credit_ * largest) - noise_[label];
    queue_.emplace(ratings_[label], label);
  }

  Budget& budget_;
  TreeBuilder builder_;
  double
      credit_;  // 0 rates a label by its step's size, and 1 by the growth over the largest holder
  std::vector<double> noise_;
  std::vector<double> ratings_;
  std::vector<Index> seen_;
  Index visit_ = 0;
  std::vector<bool> rated_;
  std::set<std::pair<double, Label>> queue_;
};

}  // namespace

std::optional<Tree> elimination_tree(const Expression& expression, Generator& random,
                                     Budget& budget) {
  return LabelElimination(expression, random, budget).run();
}

}  // namespace einfold
