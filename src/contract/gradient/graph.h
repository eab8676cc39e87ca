// The tree and its reverse, as one graph. Each product c = a * b of the tree adds two, for the
// adjoints da = dc * b and db = dc * a. An adjoint has the labels and the layout of its value.
#pragma once

#include "contract/gradient/task.h"
#include "contract/schedule/piece.h"

namespace einfold::gradient {

inline constexpr int none = -1;

// An input, or a step that computes from earlier nodes. A sum may have nothing to sum, and may
// broadcast along labels that its operand lacks.
struct Node {
  Labels labels;  // outermost first
  std::optional<einfold_operation> operation{};
  std::array<int, 2> reads{none, none};
  int input = none;  // the tensor's number, if it is an input
  int part = none;   // if it goes to a result
  bool is_backward = false;
  int value = no_value;  // that of the tree which an intermediate is, or is the adjoint of

  // The step runs inside this many loops. An adjoint with a smaller `sum_depth` is summed over the
  // loops in between, before any step reads it.
  int depth = 0;
  int sum_depth = 0;

  bool is_intermediate() const { return operation && part == none; }
};

// Forward steps come first, by ascending depth, and then backward steps, by descending depth. It
// has only the nodes that some result needs.
using Graph = std::vector<Node>;

// Each vector may be empty.
struct GraphForm {
  std::vector<int> label_depths{};  // for each label, 1 + the place of its loop, or 0
  std::vector<bool> is_hoisted{};   // for each value, whether it may be outside its reader's loops
  std::vector<std::vector<einfold_operation>> conversions{};  // for each input, its first steps
  std::vector<bool> conjugates{};  // for each part, whether a step is to do that
};

Graph reverse_of(const Task& task, const Piece& whole, const GraphForm& form = {});

// Every label of a step's operands and result, once.
Labels labels_in_step(const Graph& graph, const Node& step);

}  // namespace einfold::gradient
