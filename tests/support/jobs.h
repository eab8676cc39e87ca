// Contractions of whole numbers with their data, a naive oracle, and random ones of those.
#pragma once

#include <deque>
#include <random>
#include <string>
#include <vector>

#include "contract/schedule/report.h"
#include "einfold/einfold.hpp"

namespace einfold {

using Random = std::mt19937_64;

template <class T>
T pick(Random& random, std::initializer_list<T> items) {
  return items.begin()[random() % items.size()];
}

// Each character is a label, and the n-th letter has the n-th extent.
struct LabelledShapes {
  std::vector<std::string> inputs;
  std::string output;
  std::vector<Index> extents;

  std::string subscripts() const;
  Shape shape_of(const std::string& term) const;
};

LabelledShapes random_contraction(Random& random);

// Values from -1 to 1, in C order.
std::vector<double> random_values(Random& random, const Shape& shape);

// The definition: one product for each position of all labels. Everything is in C order.
std::vector<double> naive_einsum(const LabelledShapes& contraction,
                                 const std::vector<std::vector<double>>& operands);

// Between values in C order and a tensor in host memory.
void scatter(const std::vector<double>& values, const Tensor& tensor);
std::vector<double> gather(const Tensor& tensor);

// Owns tensors in host memory. Each has its own allocation, so that ASan sees its bounds.
class TensorStore {
 public:
  Tensor dense(DType dtype, const Shape& shape);

  // With its axes in any order and direction, and with gaps.
  Tensor scrambled(Random& random, DType dtype, const Shape& shape);

 private:
  std::deque<std::vector<std::byte>> memory_;
};

// The verifier's verdict on a plan's program; empty if it finds no fault.
std::string fault_in(const Schedule& outline);

}  // namespace einfold
