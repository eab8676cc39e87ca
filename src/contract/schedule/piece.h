// The tree as a list of values, and connected pieces of it.
#pragma once

#include <optional>
#include <span>

#include "contract/schedule/deadline.h"
#include "contract/schedule/job.h"
#include "path/tree.h"

namespace einfold {

inline constexpr int no_value = -1;

// An input, or a step that computes from earlier values.
struct Value {
  Labels labels;  // in the order of its layout, outermost first
  std::optional<einfold_operation> operation{};
  int left = no_value;
  int right = no_value;
  std::optional<Home> home{};          // of an input, and of the last value
  int number = no_value;               // the value's index in the whole tree
  std::vector<LabelGroup> symmetry{};  // of a product or an input

  // A chain's operand and semi-sparse values exist only at `fibres` positions of their first
  // `sparse_labels`. The chain's top is dense, and counts the fibres that it is given.
  int sparse_labels = 0;
  double fibres = 0;

  bool is_input() const { return !operation; }
  bool is_sparse() const { return sparse_labels > 0; }
  bool is_sparse_in(Label label) const {
    return std::ranges::find(labels, label) - labels.begin() < sparse_labels;
  }
};

// In the order of evaluation. Each value but the last has one consumer.
using Piece = std::vector<Value>;

// Whether a step is part of a chain, which always comes through the left operand.
inline bool is_level(const Piece& piece, const Value& step) {
  return step.left != no_value && piece[step.left].is_sparse();
}

// A tensor at its home, with its labels put in the order of its strides.
Value value_at(const Labels& labels, const Home& home);

// With `final_copy`, the last step only copies the finished result to the output.
Piece whole_piece(const Job& job, const Tree& tree, bool final_copy,
                  const Deadline& deadline = Deadline());

// Like whole_piece(), but much quicker, since the intermediates' labels are left in any order.
Piece whole_piece_unarranged(const Job& job, const Tree& tree, bool final_copy);

// The part of `whole` that `steps` (ascending) compute. Other steps that they read become inputs.
// The caller gives homes to those inputs and to the last step.
Piece extract_piece(const Piece& whole, std::span<const int> steps);

// Every label of a step's operands and result, once.
Labels labels_in_step(const Piece& piece, const Value& step);

}  // namespace einfold
