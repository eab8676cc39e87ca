#include "contract/gradient/graph.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace einfold::gradient {
namespace {

class Reverser {
 public:
  Reverser(const Task& task, const Piece& whole, const GraphForm& form)
      : task_(task),
        whole_(whole),
        form_(form),
        part_of_(task.layouts.inputs.size(), none),
        depths_(whole.size()),
        values_(whole.size()) {
    for (int part = 0; part < count_of(task.layouts.parts); ++part)
      part_of_[task.layouts.parts[part].input] = part;
  }

  Graph run() {
    find_depths();
    add_forward_steps();
    add_backward_steps();
    return needed_in_order();
  }

 private:
  int depth_of(const Labels& labels) const {
    int depth = 0;
    if (form_.label_depths.empty()) return depth;
    for (const Label label : labels) depth = std::max(depth, form_.label_depths[label]);
    return depth;
  }

  void find_depths() {
    for (int i = 0; i < count_of(whole_); ++i) {
      if (whole_[i].is_input()) depths_[i] = depth_of(whole_[i].labels);
      for (const int child : {whole_[i].left, whole_[i].right}) {
        if (child != no_value) depths_[i] = std::max(depths_[i], depths_[child]);
      }
    }
    for (int i = count_of(whole_) - 1; i >= 0 && !form_.is_hoisted.empty(); --i) {
      for (const int child : {whole_[i].left, whole_[i].right}) {
        if (child != no_value && !form_.is_hoisted[child]) depths_[child] = depths_[i];
      }
    }
  }

  int add(Node node, int depth, std::optional<int> sum_depth = {}) {
    node.depth = depth;
    node.sum_depth = sum_depth.value_or(depth);
    graph_.push_back(std::move(node));
    return count_of(graph_) - 1;
  }

  int add_input(int input, const Labels& labels, int depth) {
    int node = add({.labels = labels, .input = input}, 0);
    if (form_.conversions.empty()) return node;
    for (const einfold_operation operation : form_.conversions[input])
      node = add({labels, operation, {node, none}}, depth);
    return node;
  }

  void add_part(Node step, int input, int depth) {
    const int part = part_of_[input];
    if (part == none) return;
    if (!form_.conjugates.empty() && form_.conjugates[part]) {
      for (const einfold_operation next : {EINFOLD_CONJUGATE, EINFOLD_SUM}) {
        const int earlier = add(step, depth);
        step.operation = next;
        step.reads = {earlier, none};
      }
    }
    step.part = part;
    add(std::move(step), depth);
  }

  void add_forward_steps() {
    for (int i = 0; i < count_of(whole_); ++i) {
      const Value& value = whole_[i];
      if (value.is_input()) {
        values_[i] = add_input(value.home.value().storage, value.labels, depths_[i]);
        continue;
      }
      Node step{value.labels,
                value.right == no_value ? EINFOLD_SUM : EINFOLD_PRODUCT,
                {values_[value.left], value.right == no_value ? none : values_[value.right]}};
      if (i + 1 < count_of(whole_)) {
        step.value = i;
        values_[i] = add(std::move(step), depths_[i]);
      } else {
        add_part(std::move(step), task_.layouts.cotangent(), depths_[i]);
      }
    }
  }

  void add_backward_steps() {
    const auto volume = [&](int value) {
      return task_.job.expression.volume(whole_[value].labels);
    };
    std::vector<int> adjoints(whole_.size());
    adjoints.back() = add_input(task_.layouts.cotangent(), whole_.back().labels, depths_.back());
    for (int i = count_of(whole_) - 1; i >= 0; --i) {
      std::array children{whole_[i].left, whole_[i].right};
      // The larger value is last read for the adjoint of the smaller, and then makes room.
      if (children[1] != no_value && volume(children[1]) < volume(children[0]))
        std::swap(children[0], children[1]);
      for (const auto& [child, other] : {children, {children[1], children[0]}}) {
        if (child == no_value) continue;
        Node step{whole_[child].labels,
                  other == no_value ? EINFOLD_SUM : EINFOLD_PRODUCT,
                  {adjoints[i], other == no_value ? none : values_[other]}};
        step.is_backward = true;
        if (whole_[child].is_input()) {
          add_part(std::move(step), whole_[child].home.value().storage, depths_[i]);
        } else {
          step.value = child;
          adjoints[child] = add(std::move(step), depths_[i], depths_[child]);
        }
      }
    }
  }

  Graph needed_in_order() {
    std::vector<bool> is_needed(graph_.size());
    std::vector<int> order;
    for (int i = count_of(graph_) - 1; i >= 0; --i) {
      if (!is_needed[i] && graph_[i].part == none) continue;
      order.push_back(i);
      for (const int read : graph_[i].reads) {
        if (read != none) is_needed[read] = true;
      }
    }
    std::ranges::sort(order, {}, [&](int i) {
      const Node& node = graph_[i];
      return std::tuple(node.is_backward, node.is_backward ? -node.depth : node.depth, i);
    });
    std::vector<int> places(graph_.size());
    Graph needed;
    for (const int i : order) {
      places[i] = count_of(needed);
      for (int& read : needed.emplace_back(std::move(graph_[i])).reads) {
        if (read != none) read = places[read];
      }
    }
    return needed;
  }

  const Task& task_;
  const Piece& whole_;
  const GraphForm& form_;
  std::vector<int> part_of_;  // for each input
  std::vector<int> depths_;   // for each value of the tree, as is the next
  std::vector<int> values_;   // its node
  Graph graph_;
};

}  // namespace

Graph reverse_of(const Task& task, const Piece& whole, const GraphForm& form) {
  return Reverser(task, whole, form).run();
}

Labels labels_in_step(const Graph& graph, const Node& step) {
  Labels labels = step.labels;
  for (const int read : step.reads) {
    if (read != none) add_labels(labels, graph[read].labels);
  }
  return labels;
}

}  // namespace einfold::gradient
