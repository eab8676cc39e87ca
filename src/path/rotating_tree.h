// A tree that can be rotated in tens of nanoseconds. Each tensor's labels are a bit set, so the
// memory is the product of the counts of operands and labels: give it windows of a large network.
#pragma once

#include <bit>
#include <cstdint>

#include "path/objective.h"

namespace einfold {

class RotatingTree {
 public:
  // Numbered as in the Tree that it was made from, so the root is last. Sizes are of one slice.
  struct Node {
    int parent = -1;
    std::array<int, 2> children{-1, -1};
    double size = 0;
    double products = 0;  // the bits of the count of multiplications in its step
  };

  // Turns ((kept, lifted), uncle) into ((kept, uncle), lifted).
  struct Rotation {
    int lower, upper;
    int kept, lifted, uncle;
    double lower_size, lower_products, upper_products;
  };

  RotatingTree(const Expression& expression, const Tree& tree);

  int operands() const { return (count_of(nodes_) + 1) / 2; }
  int root() const { return count_of(nodes_) - 1; }
  int words() const { return words_; }
  const Node& operator[](int node) const { return nodes_[node]; }

  // `lower` is any step but the root, and `side` says which of its children is kept.
  Rotation propose(int lower, int side) {
    const Node& below = nodes_[lower];
    const Node& above = nodes_[below.parent];
    const int kept = below.children[side];
    const int lifted = below.children[1 - side];
    const int uncle = above.children[0] ^ above.children[1] ^ lower;

    // Two tensors share few labels, so it is quickest to weigh only those.
    const Word* a = row(kept);
    const Word* b = row(uncle);
    int* overlaps = overlaps_.data();
    int count = 0;
    for (int word = 0, words = words_; word < words; ++word) {
      overlaps[count] = word;
      count += (a[word] & b[word]) != 0 ? 1 : 0;
    }
    double shared = 0;
    double summed = 0;
    for (const int word : std::span(overlaps, count)) {
      const Word needed = row(lifted)[word] | row(below.parent)[word];
      for (Word rest = a[word] & b[word]; rest != 0; rest &= rest - 1) {
        const int bit = std::countr_zero(rest);
        const double bits = bits_[(word * word_bits) + bit];
        shared += bits;
        summed += bits * static_cast<double>(static_cast<int>(~needed >> bit) & 1);
      }
    }
    const double products = nodes_[kept].size + nodes_[uncle].size - shared;
    const double all_three = above.products + below.products - below.size;
    return {lower, below.parent,      kept,     lifted,
            uncle, products - summed, products, all_three - summed};
  }

  void apply(const Rotation& rotation) {
    Word* lower = &rows_[offset(rotation.lower)];
    const Word* kept = row(rotation.kept);
    const Word* uncle = row(rotation.uncle);
    const Word* lifted = row(rotation.lifted);
    const Word* upper = row(rotation.upper);
    for (int word = 0, words = words_; word < words; ++word) {
      lower[word] = (kept[word] | uncle[word]) & (lifted[word] | upper[word]);
    }
    nodes_[rotation.lower] = {rotation.upper,
                              {rotation.kept, rotation.uncle},
                              rotation.lower_size,
                              rotation.lower_products};
    nodes_[rotation.upper].children = {rotation.lower, rotation.lifted};
    nodes_[rotation.upper].products = rotation.upper_products;
    nodes_[rotation.uncle].parent = rotation.lower;
    nodes_[rotation.lifted].parent = rotation.upper;
  }

  const Labels& sliced() const { return sliced_; }
  void slice(Label label);
  void unslice(Label label);

  // In one slice, so 0 for a sliced label.
  const std::vector<double>& bits() const { return bits_; }

  // Calls visit(label, in_result) for each label of a step.
  template <class Visit>
  void for_each_label(int step, const Visit& visit) const {
    const auto [left, right] = nodes_[step].children;
    for (int word = 0; word < words_; ++word) {
      for (Word rest = row(left)[word] | row(right)[word]; rest != 0; rest &= rest - 1) {
        const int bit = std::countr_zero(rest);
        visit((word * word_bits) + bit, ((row(step)[word] >> bit) & 1) != 0);
      }
    }
  }

  Tree tree() const;

 private:
  using Word = std::uint64_t;
  static constexpr int word_bits = 64;

  size_t offset(int node) const { return static_cast<size_t>(node) * words_; }
  const Word* row(int node) const { return &rows_[offset(node)]; }
  bool holds(int node, Label label) const {
    return ((row(node)[label / word_bits] >> (label % word_bits)) & 1) != 0;
  }
  void set_bits(Label label, double bits);

  int words_;
  std::vector<Node> nodes_;
  std::vector<Word> rows_;
  std::vector<double> full_bits_;
  std::vector<double> bits_;
  Labels sliced_;
  std::vector<int> overlaps_;  // scratch
};

}  // namespace einfold
