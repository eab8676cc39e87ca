#include "contract/gradient/steps.h"

#include <algorithm>
#include <numeric>

#include "contract/schedule/arena.h"
#include "contract/schedule/cost.h"
#include "contract/schedule/layout.h"
#include "runtime/allowance.h"

namespace einfold::gradient {
namespace {

// What a nested call costs beside its work, in one process and over ranks.
constexpr double call_seconds = 5e-5;
constexpr double collective_seconds = 2e-3;

// A value with fewer elements than this for each rank is not worth dividing.
constexpr Index least_block_elements = 256;

constexpr Index rest_alignment = 256;

// A value above a sparse operand stays inside the chains of its readers unless it is this full.
constexpr double least_resting_fill = 0.25;

// The contractions keep the other half for their tiles.
Index resting_half_of(Index budget) {
  return std::clamp<Index>(budget - least_tiled_bytes, 0, budget / 2);
}

class StepPlanner {
 public:
  StepPlanner(const Setting& setting, const Tree& tree, const SearchSettings& search)
      : task_(setting.task),
        job_(task_.job),
        machine_(setting.machine),
        ranks_(setting.ranks),
        max_elements_(search.max_intermediate.value_or(HUGE_VAL)),
        plan_{{tree.pairs}, {}},
        graph_(plan_.graph) {
    const bool has_one_gpu = !machine_.is_cpu() && machine_.device_count() == 1;
    rooms_ = {has_one_gpu ? resting_half_of(machine_.usable_device_bytes()) : 0,
              resting_half_of(machine_.usable_host_bytes()), machine_.scratch_budget / 2};
    if (machine_.durable) rooms_ = {0, 0, machine_.scratch_budget};
  }

  Steps run() {
    if (task_.is_empty()) return std::move(plan_);
    Piece whole = whole_piece_unarranged(job_, plan_.tree, false);
    inherit_layouts(whole, job_);
    graph_ = reverse_of(task_, whole);
    is_forced_.resize(graph_.size());
    if (machine_.durable) add_final_copies();
    is_refused_.resize(graph_.size());
    find_fills(whole);
    for (int node = 0; node < count_of(graph_); ++node) {
      if (is_forced_[node] || !graph_[node].is_intermediate()) continue;
      if (fills_[node] < 1) {
        is_refused_[node] = true;
      } else if (job_.expression.volume(graph_[node].labels) > max_elements_ ||
                 bytes_of(node) > static_cast<double>(std::ranges::max(rooms_)) * ranks_) {
        is_refused_[node] = plan_.lacks_room = true;
      }
    }
    while (!place_values() || refuse_cheap_values()) {
    }
    for (int node = 0; node < count_of(graph_); ++node) {
      if (is_step(node)) add_step(node);
    }
    add_memory_figures();
    return std::move(plan_);
  }

 private:
  double bytes_of(int node) const { return fills_[node] * job_.bytes_of(graph_[node].labels); }
  bool is_step(int node) const { return graph_[node].part != none || plan_.rests[node]; }
  bool is_leaf(int node) const { return !graph_[node].operation || plan_.rests[node]; }

  bool is_sparse(int node) const {
    return std::ranges::count(task_.sparse, graph_[node].input, &Sparsity::operand) > 0;
  }

  // An adjoint is needed only where its value has entries, so the two have the same fill.
  void find_fills(const Piece& whole) {
    const Expression& expression = job_.expression;
    fills_.assign(graph_.size(), 1);
    for (const Sparsity& sparsity : task_.sparse) {
      std::vector<bool> holds_it;
      for (const Value& value : whole) {
        holds_it.push_back(value.is_input() ? value.home.value().storage == sparsity.operand
                                            : holds_it[value.left] || (value.right != no_value &&
                                                                       holds_it[value.right]));
      }
      for (int node = 0; node < count_of(graph_); ++node) {
        const Node& each = graph_[node];
        const bool is_operand = each.input == sparsity.operand;
        if (!is_operand && (each.value == no_value || !holds_it[each.value])) continue;
        const Labels labels = sparsity.among(each.labels);
        if (labels.empty()) continue;
        const double fill = sparsity.fibres(labels, expression.extents) / expression.volume(labels);
        if (is_operand || fill < least_resting_fill) fills_[node] = std::min(fills_[node], fill);
      }
    }
  }

  // Adding to a result cannot be done twice, so a checkpoint keeps each part until all are there.
  void add_final_copies() {
    for (int node = 0, count = count_of(graph_); node < count; ++node) {
      if (graph_[node].part == none) continue;
      Node copy{graph_[node].labels, EINFOLD_SUM, {node, none}};
      copy.part = std::exchange(graph_[node].part, none);
      graph_.push_back(std::move(copy));
      is_forced_[node] = true;
    }
    is_forced_.resize(graph_.size());
  }

  Index resting_bytes(int node) const {
    const Shape shape = project(job_.expression.extents, graph_[node].labels);
    Index elements = 0;
    for (int rank = 0; rank < ranks_; ++rank)
      elements =
          std::max(elements, block_of(shape, rank, ranks_).value_or(Box::whole(shape)).volume());
    return elements * size_of(job_.work_type);
  }

  // A value rests if several steps would otherwise make it. False if one finds no room.
  bool place_values() {
    const int count = count_of(graph_);
    uses_.assign(count, 0);
    std::vector<int> last(count);
    std::vector<int> resting;
    for (int node = count - 1; node >= 0; --node) {
      const bool rests = graph_[node].is_intermediate() && !is_refused_[node] &&
                         (uses_[node] > 1 || is_forced_[node]);
      if (rests) resting.push_back(node);
      const bool is_own_step = rests || graph_[node].part != none;
      for (const int read : graph_[node].reads) {
        if (read == none) continue;
        uses_[read] += is_own_step ? 1 : uses_[node];
        last[read] = std::max(last[read], is_own_step ? node : last[node]);
      }
    }
    // The shorter a value lives, the more traffic its bytes save in a fast tier.
    std::ranges::stable_sort(resting, {}, [&](int node) { return last[node] - node; });
    std::vector<ArenaLayout> tiers(tier_count, ArenaLayout(std::max(count, 1)));
    plan_.rests.assign(count, std::nullopt);
    bool all_rest = true;
    for (const int node : resting) {
      const Index bytes = resting_bytes(node);
      for (size_t tier = 0; tier < tiers.size() && !plan_.rests[node]; ++tier) {
        const bool is_needed = is_forced_[node] && static_cast<Tier>(tier) == Tier::scratch;
        const auto offset = tiers[tier].place(bytes, rest_alignment, machine_.durable ? 0 : node,
                                              machine_.durable ? count - 1 : last[node],
                                              is_needed ? size_limit : rooms_.at(tier));
        if (offset) plan_.rests[node] = {static_cast<Tier>(tier), *offset, bytes};
      }
      if (plan_.rests[node]) continue;
      is_refused_[node] = plan_.lacks_room = true;
      all_rest = false;
    }
    std::ranges::transform(tiers, plan_.tier_bytes.begin(), &ArenaLayout::size);
    return all_rest;
  }

  Tier tier_at(int node) const {
    const Node& each = graph_[node];
    const CallTensors& layouts = task_.layouts;
    if (each.input != none) return tier_of(location_of(layouts.inputs[each.input]));
    if (each.part != none)
      return tier_of(location_of(layouts.results[layouts.parts[each.part].result]));
    return plan_.rests[node] ? plan_.rests[node]->tier : Allowance(machine_).beside_work;
  }

  // Of one pass over a node, between where it lies and where it is computed on.
  double traffic_seconds(int node) const {
    const Tier tier = tier_at(node);
    if (tier == Allowance(machine_).beside_work) return 0;
    const Rates& rates = machine_.rates;
    return bytes_of(node) / ranks_ /
           (tier == Tier::scratch ? rates.file_bandwidth : rates.link_bandwidth);
  }

  double flops_of(int node) const {
    double fill = fills_[node];
    for (const int read : graph_[node].reads)
      fill = std::min(fill, read == none ? 1 : fills_[read]);
    return fill * job_.expression.volume(labels_in_step(graph_, graph_[node])) *
           flops_per_position(graph_[node].operation.value_or(EINFOLD_ZERO), job_.work_type);
  }

  double work_seconds(int node) const {
    double bytes = bytes_of(node);
    for (const int read : graph_[node].reads) bytes += read == none ? 0 : bytes_of(read);
    return machine_.rates.step_seconds(flops_of(node), bytes, job_.work_type) /
           (ranks_ * machine_.device_count());
  }

  // No two neighbours are refused, so that this at most doubles a step's work.
  bool refuse_cheap_values() {
    if (machine_.durable || std::exchange(has_weighed_, true)) return false;
    bool refuses = false;
    std::vector<bool> feeds_refused(graph_.size());
    for (int node = count_of(graph_) - 1; node >= 0; --node) {
      const auto& reads = graph_[node].reads;
      if (plan_.rests[node] && !feeds_refused[node] &&
          std::ranges::all_of(reads, [&](int read) { return read == none || is_leaf(read); })) {
        double again = work_seconds(node);
        for (const int read : reads) again += read == none ? 0 : traffic_seconds(read);
        is_refused_[node] = (uses_[node] - 1) * again < (uses_[node] + 1) * traffic_seconds(node);
        refuses = refuses || is_refused_[node];
      }
      for (const int read : reads) {
        if (read != none && is_refused_[node]) feeds_refused[read] = true;
      }
    }
    return refuses;
  }

  Subscripts::Term term_of_leaf(int node) const {
    const Node& leaf = graph_[node];
    const Labels& axes = leaf.input == none ? leaf.labels : task_.term_of(leaf.input).axes;
    return {axes.begin(), axes.end()};  // axes of extent 1 share no_label, and are summed
  }

  // Finds the step's leaves. Returns its products, as pairs of nodes with the node that each makes.
  std::vector<std::array<int, 3>> expand(Step& step) {
    std::vector<int> inner;
    for (std::vector<int> pending{step.node}; !pending.empty();) {
      const int node = pending.back();
      pending.pop_back();
      if (node != step.node && is_leaf(node)) {
        step.leaves.push_back(node);
        step.seconds += traffic_seconds(node);
        continue;
      }
      inner.push_back(node);
      step.seconds += work_seconds(node);
      plan_.figures.flops += flops_of(node);
      plan_.recomputed += std::exchange(is_made_[node], 1);
      for (const int read : {graph_[node].reads[1], graph_[node].reads[0]}) {
        if (read != none) pending.push_back(read);
      }
    }
    // A contraction sums an operand's own labels by itself.
    const auto below_sums = [&](int node) {
      while (!is_leaf(node) && graph_[node].reads[1] == none) node = graph_[node].reads[0];
      return node;
    };
    std::vector<std::array<int, 3>> products;
    std::ranges::sort(inner);
    for (const int node : inner) {
      const auto [left, right] = graph_[node].reads;
      if (right != none) products.push_back({below_sums(left), below_sums(right), node});
    }
    return products;
  }

  // Writes the result's term, and those of the constants that its diagonals and broadcasts need.
  void add_result_term(Step& step) const {
    const Node& node = graph_[step.node];
    const Shape& extents = job_.expression.extents;
    const Labels& axes =
        node.part == none ? node.labels : task_.term_of(task_.layouts.parts[node.part].input).axes;
    std::vector<Subscripts::Term>& inputs = step.subscripts.inputs;
    Subscripts::Term& output = step.subscripts.output.emplace();
    Subscripts::Term lacking;
    Index unused = std::ssize(extents);
    for (const Label label : axes) {
      const bool repeats = label != no_label && std::ranges::count(output, label) > 0;
      output.push_back(label == no_label || repeats ? unused++ : label);
      const auto has_it = [&](const auto& term) { return std::ranges::count(term, label) > 0; };
      if (repeats) {
        inputs.push_back({label, output.back()});
        step.identities.push_back(extents[label]);
      } else if (label == no_label || std::ranges::none_of(inputs, has_it)) {
        lacking.push_back(output.back());
        step.ones.push_back(label == no_label ? 1 : extents[label]);
      }
    }
    if (!lacking.empty()) inputs.push_back(std::move(lacking));
  }

  void add_step(int node) {
    is_made_.resize(graph_.size());
    Step step{node};
    const std::vector<std::array<int, 3>> products = expand(step);
    for (const int leaf : step.leaves) step.subscripts.inputs.push_back(term_of_leaf(leaf));
    add_result_term(step);

    std::vector<int> live = step.leaves;
    live.resize(step.subscripts.inputs.size(), none);
    const auto multiply = [&](Index first, Index second, int made) {
      step.subscripts.path.push_back({first, second});
      live.erase(live.begin() + std::max(first, second));
      live.erase(live.begin() + std::min(first, second));
      live.push_back(made);
    };
    const auto place_of = [&](int tensor) {
      return std::ranges::find(live, tensor) - live.begin();
    };
    for (const auto& [left, right, made] : products)
      multiply(place_of(left), place_of(right), made);
    // The constants come last, one at a time.
    if (products.empty() && live.size() > 1) multiply(0, 1, none);
    while (live.size() > 1) multiply(0, std::ssize(live) - 1, none);
    // The reversed tree would multiply the dense tensors first, and meet the sparse one last.
    if (step.subscripts.inputs.size() <= 2 ||
        std::ranges::any_of(step.leaves, [&](int leaf) { return is_sparse(leaf); })) {
      step.subscripts.path.clear();
    }

    step.seconds += traffic_seconds(node) + (ranks_ > 1 ? collective_seconds : call_seconds);
    plan_.figures.estimated_seconds += step.seconds;
    plan_.steps.push_back(std::move(step));
  }

  // The tiles of a contraction are taken to fill what its tensors and the budget allow.
  void add_memory_figures() {
    double largest = 0;
    for (const Step& step : plan_.steps) {
      double bytes = bytes_of(step.node);
      for (const int leaf : step.leaves) bytes += bytes_of(leaf);
      largest = std::max(largest, bytes);
    }
    const Allowance allowance(machine_);
    const Index beside = plan_.tier_bytes.at(static_cast<size_t>(allowance.beside_work));
    plan_.figures.hold(
        machine_.devices.front(),
        static_cast<Index>(std::min(largest, static_cast<double>(allowance.working - beside))));
    for (const Tier tier : {Tier::device, Tier::host, Tier::scratch})
      plan_.figures.hold(location_of(tier, machine_),
                         plan_.tier_bytes.at(static_cast<size_t>(tier)));
  }

  const Task& task_;
  const Job& job_;
  const Machine& machine_;
  int ranks_;
  double max_elements_;
  Steps plan_;
  Graph& graph_;
  std::array<Index, tier_count> rooms_{};
  bool has_weighed_ = false;

  // For each node.
  std::vector<bool> is_forced_;   // it rests, although only one step reads it
  std::vector<bool> is_refused_;  // it may not rest
  std::vector<double> uses_;      // by how many steps
  std::vector<double> fills_;     // the share of its elements that a chain visits
  std::vector<int> is_made_;
};

}  // namespace

Steps plan_steps(const Setting& setting, const Tree& tree, const SearchSettings& search) {
  return StepPlanner(setting, tree, search).run();
}

std::optional<Box> block_of(const Shape& shape, int rank, int ranks) {
  if (ranks == 1 || Box::whole(shape).volume() < least_block_elements * ranks) return std::nullopt;
  return default_block(shape, rank, ranks);
}

}  // namespace einfold::gradient
