#include "support/jobs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/scalars.h"
#include "base/text.h"
#include "support/verify.h"

namespace einfold {
namespace {

constexpr double most_positions = 60000;

Index volume(const Shape& shape) { return checked_volume(shape, 1, "a test's tensor"); }

// Calls visit(offset) for each element, in C order.
template <class Visit>
void for_each_offset(const Shape& shape, const Shape& strides, const Visit& visit, size_t axis = 0,
                     Index offset = 0) {
  if (axis == shape.size()) return visit(offset);
  for (Index i = 0; i < shape[axis]; ++i) {
    for_each_offset(shape, strides, visit, axis + 1, offset + (i * strides[axis]));
  }
}

// For each position of all labels, the element of this term.
std::vector<Index> offsets_in(const LabelledShapes& contraction, const std::string& term) {
  const Shape own = c_order_strides(contraction.shape_of(term));
  Shape strides(contraction.extents.size());
  for (size_t axis = 0; axis < term.size(); ++axis) strides[term[axis] - 'a'] += own[axis];
  std::vector<Index> offsets;
  for_each_offset(contraction.extents, strides, [&](Index offset) { offsets.push_back(offset); });
  return offsets;
}

std::string random_term(Random& random, std::string letters) {
  std::ranges::shuffle(letters, random);
  std::erase_if(letters, [&](char) { return random() % 3 == 0; });
  return letters;
}

}  // namespace

std::string LabelledShapes::subscripts() const { return concat(join(inputs, ","), "->", output); }

Shape LabelledShapes::shape_of(const std::string& term) const {
  Shape shape;
  for (const char label : term) shape.push_back(extents[label - 'a']);
  return shape;
}

LabelledShapes random_contraction(Random& random) {
  const std::string letters = std::string("abcde").substr(0, 1 + (random() % 5));
  const auto side = static_cast<Index>(std::pow(most_positions, 1.0 / count_of(letters)));
  LabelledShapes made;
  for (int i = 0; i < count_of(letters); ++i) {
    made.extents.push_back(random() % 30 == 0 ? pick<Index>(random, {0, 1, 2})
                                              : side - static_cast<Index>(random() % (side / 3)));
  }
  for (int count = pick(random, {1, 2, 2, 3, 4}); count > 0; --count) {
    std::string& term = made.inputs.emplace_back(random_term(random, letters));
    if (!term.empty() && term.size() < letters.size() && random() % 5 == 0) term += term.front();
  }
  std::string used;
  for (const char letter : letters) {
    if (join(made.inputs, "").find(letter) == std::string::npos) {
      made.extents[letter - 'a'] = 1;
    } else {
      used += letter;
    }
  }
  made.output = random_term(random, used);
  return made;
}

std::vector<double> random_values(Random& random, const Shape& shape) {
  std::vector<double> values(volume(shape));
  for (double& value : values) value = pick(random, {-1, 0, 1});
  return values;
}

std::vector<double> naive_einsum(const LabelledShapes& contraction,
                                 const std::vector<std::vector<double>>& operands) {
  std::vector<double> products(volume(contraction.extents), 1);
  for (size_t operand = 0; operand < operands.size(); ++operand) {
    const std::vector<Index> offsets = offsets_in(contraction, contraction.inputs[operand]);
    for (size_t i = 0; i < products.size(); ++i) products[i] *= operands[operand][offsets[i]];
  }
  std::vector<double> result(volume(contraction.shape_of(contraction.output)));
  const std::vector<Index> offsets = offsets_in(contraction, contraction.output);
  for (size_t i = 0; i < products.size(); ++i) result[offsets[i]] += products[i];
  return result;
}

void scatter(const std::vector<double>& values, const Tensor& tensor) {
  visit_dtype(tensor.dtype, [&]<class T>(T) {
    T* data = static_cast<T*>(const_cast<void*>(tensor.data));  // NOLINT(*-const-cast)
    const double* next = values.data();
    for_each_offset(tensor.shape, tensor.strides,
                    [&](Index offset) { data[offset] = cast_scalar<T>(*next++); });
  });
}

std::vector<double> gather(const Tensor& tensor) {
  std::vector<double> values;
  visit_dtype(tensor.dtype, [&]<class T>(T) {
    for_each_offset(tensor.shape, tensor.strides, [&](Index offset) {
      values.push_back(cast_scalar<double>(static_cast<const T*>(tensor.data)[offset]));
    });
  });
  return values;
}

Tensor TensorStore::dense(DType dtype, const Shape& shape) {
  const auto& bytes = memory_.emplace_back(volume(shape) * size_of(dtype), std::byte{0xFF});
  return {bytes.data(), dtype, shape, c_order_strides(shape)};
}

Tensor TensorStore::scrambled(Random& random, DType dtype, const Shape& shape) {
  if (volume(shape) == 0) return dense(dtype, shape);
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Shape strides(shape.size());
  Reach reach;
  for (const int axis : order) {
    strides[axis] = (reach.high - reach.low + 1) * pick(random, {1, 1, 1, -1, 2});
    reach.extend(shape[axis], strides[axis]);
  }
  const auto* base = static_cast<const std::byte*>(dense(dtype, {reach.high - reach.low + 1}).data);
  return {base - (reach.low * size_of(dtype)), dtype, shape, strides};
}

std::string fault_in(const Schedule& outline) {
  return verify(outline.program, outline.job, outline.machine).value_or("");
}

}  // namespace einfold
