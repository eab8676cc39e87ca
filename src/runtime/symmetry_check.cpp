#include "runtime/symmetry_check.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <numeric>
#include <random>

#include "base/errors.h"
#include "runtime/box.h"
#include "runtime/packed.h"
#include "runtime/store_transfer.h"

namespace einfold {
namespace {

// For each exchange of axes. From a file, these take some thousands of short reads.
constexpr Index sampled_boxes = 8;
constexpr Index sampled_box_elements = 2048;

using Permutation = std::vector<int>;  // its own inverse
using Number = std::complex<double>;

// Exchanges from which all others follow.
std::vector<Permutation> exchanges_of(const Symmetry& symmetry, int rank) {
  Permutation identity(rank);
  std::iota(identity.begin(), identity.end(), 0);
  std::vector<Permutation> exchanges;
  for (const std::vector<int>& group : symmetry.groups) {
    for (const int axis : std::span(group).subspan(1)) {
      Permutation& exchange = exchanges.emplace_back(identity);
      std::swap(exchange[axis - 1], exchange[axis]);
    }
  }
  if (!symmetry.exchanges_groups) return exchanges;
  Permutation& exchange = exchanges.emplace_back(identity);
  for (size_t i = 0; i < symmetry.groups[0].size(); ++i)
    std::swap(exchange[symmetry.groups[0][i]], exchange[symmetry.groups[1][i]]);
  return exchanges;
}

// All of a small tensor. Otherwise half of the boxes are on the main diagonal, where a tensor of
// mostly zeros tends to have the others, and the rest anywhere.
std::vector<Box> sample_of_boxes(const Shape& shape, const Permutation& exchange) {
  std::vector<Box> boxes;
  if (const Box whole = Box::whole(shape); whole.volume() <= sampled_boxes * sampled_box_elements) {
    const Chunks chunks(whole, sampled_box_elements);
    for (Index i = 0; i < chunks.count(); ++i) boxes.push_back(chunks[i]);
    return boxes;
  }
  Box box = Box::whole(Shape(shape.size(), 1));
  // The exchanged axes grow first, and up to 32. Then all grow.
  for (int round = 0; round < 16; ++round) {
    for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
      if ((round >= 5 || exchange[axis] != axis) && 2 * box.volume() <= sampled_box_elements)
        box.extents[axis] = std::min(2 * box.extents[axis], shape[axis]);
    }
  }
  std::minstd_rand random;  // NOLINT(cert-msc*): a call fails or passes the same way each time
  for (Index i = 0; i < sampled_boxes; ++i) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Index last = shape[axis] - box.extents[axis];
      box.origin[axis] = i < sampled_boxes / 2
                             ? share_begin(last, (sampled_boxes / 2) - 1, i)
                             : std::uniform_int_distribution<Index>(0, last)(random);
    }
    boxes.push_back(box);
  }
  return boxes;
}

// Relative to the largest element sampled: the type's epsilon to the power of 2/3.
double rounding_of(DType dtype) {
  if (dtype == DType::bfloat16) return 4e-2;
  if (dtype == DType::float16) return 1e-2;
  return real_type_of(dtype) == DType::float32 ? 2.4e-5 : 3.7e-11;
}

class SymmetryCheck {
 public:
  SymmetryCheck(const Tensor& tensor, const Storage& storage)
      : tensor_(tensor),
        storage_(storage),
        strides_(strides_of(tensor)),
        size_(size_of(tensor.dtype)),
        is_exact_(kind_of(tensor.dtype) < Kind::real),
        to_number_(cpu::row_converter(tensor.dtype, DType::complex128)) {}

  void compare(const Box& box, const Permutation& exchange) {
    const Box mirror = project(box, exchange);
    const std::vector<std::byte> own = read(box);
    const std::vector<std::byte> mirrored = read(mirror);
    const Shape mirror_strides = project(c_order_strides(mirror.extents), exchange);
    Axes axes;
    for (int axis = count_of(exchange) - 1; axis >= 0; --axis) {
      if (box.extents[axis] > 1) axes.push_back({box.extents[axis], mirror_strides[axis], 0, 0});
    }
    Odometer place(axes);
    for (Index i = 0, count = box.volume(); i < count; ++i, place.advance()) {
      const std::array<const std::byte*, 2> pair{&own[i * size_], &mirrored[place->a * size_]};
      const double difference = difference_of(pair[0], pair[1]);
      if (difference <= worst_difference_) continue;
      worst_difference_ = difference;
      worst_ = {box, i, exchange, {text_of(pair[0]), text_of(pair[1])}};
    }
  }

  void conclude(std::string_view owner) const {
    if (worst_difference_ <= (is_exact_ ? 0 : rounding_of(tensor_.dtype) * largest_)) return;
    Shape index = worst_.box.origin;
    const Shape strides = c_order_strides(worst_.box.extents);
    for (size_t axis = 0; axis < index.size(); ++axis)
      index[axis] += worst_.element / strides[axis] % worst_.box.extents[axis];
    fail_value(owner, " is not symmetric in the axes ", shown(tensor_.symmetry), ": its element [",
               join(index, ", "), "] is ", worst_.values[0], ", but [",
               join(project(index, worst_.exchange), ", "), "] is ", worst_.values[1],
               ".\n  Symmetrize it, or do not declare it symmetric.");
  }

 private:
  std::vector<std::byte> read(const Box& box) const {
    std::vector<std::byte> bytes(box.volume() * size_);
    if (storage_.store != nullptr) {
      storage_.store->store.read(box.origin, box.extents, bytes.data());
      return bytes;
    }
    const Shape dense = c_order_strides(box.extents);
    Axes axes;
    for (int axis = count_of(dense) - 1; axis >= 0; --axis)
      axes.push_back({box.extents[axis], strides_[axis], 0, dense[axis]});
    const Index first =
        std::inner_product(strides_.begin(), strides_.end(), box.origin.begin(), Index{0});
    StoredTile(storage_, first * size_, tensor_.dtype, tensor_.dtype, simplify(axes))
        .read(0, box.volume(), bytes.data());
    return bytes;
  }

  Number number_at(const std::byte* element) const {
    Number number;
    to_number_(element, 1, reinterpret_cast<std::byte*>(&number), 1, 1);
    return number;
  }

  // NaN is equal to NaN, and an infinity only to itself.
  double difference_of(const std::byte* first, const std::byte* second) {
    if (is_exact_ && tensor_.dtype != DType::boolean)
      return std::memcmp(first, second, size_) == 0 ? 0 : 1;
    const Number one = number_at(first);
    const Number other = number_at(second);
    double most = 0;
    for (const auto& [x, y] : {std::pair(one.real(), other.real()), {one.imag(), other.imag()}}) {
      if (std::isfinite(x)) largest_ = std::max(largest_, std::abs(x));
      if (x == y || (std::isnan(x) && std::isnan(y))) continue;
      most = std::max(most, std::isnan(x - y) ? HUGE_VAL : std::abs(x - y));
    }
    return most;
  }

  std::string text_of(const std::byte* element) const {
    const auto whole_number = [&]<class Integer>(Integer number, DType dtype) {
      cpu::row_converter(tensor_.dtype, dtype)(element, 1, reinterpret_cast<std::byte*>(&number), 1,
                                               1);
      return concat(number);
    };
    if (kind_of(tensor_.dtype) == Kind::signed_integer) return whole_number(Index{}, DType::int64);
    if (is_exact_) return whole_number(std::uint64_t{}, DType::uint64);
    const Number number = number_at(element);
    const int digits = real_type_of(tensor_.dtype) == DType::float64 ? 15 : 7;
    std::string real = format_number(number.real(), digits);
    if (kind_of(tensor_.dtype) == Kind::real) return real;
    return concat(real, std::signbit(number.imag()) ? "" : "+",
                  format_number(number.imag(), digits), "i");
  }

  struct Mismatch {
    Box box;
    Index element = 0;
    Permutation exchange;
    std::array<std::string, 2> values;
  };

  const Tensor& tensor_;
  const Storage& storage_;
  Shape strides_;
  Index size_;
  bool is_exact_;
  cpu::RowConverter to_number_;
  double largest_ = 0;
  double worst_difference_ = 0;
  Mismatch worst_{};
};

}  // namespace

void check_symmetry(const Tensor& tensor, const Storage& storage, std::string_view owner) {
  const PackedData* packed = packed_data_of(tensor);
  if (tensor.symmetry.groups.empty() || tensor.is_block() ||
      (packed != nullptr && packed->symmetry == tensor.symmetry)) {
    return;
  }
  check_axes(tensor.shape, tensor.symmetry, owner);
  if (Box::whole(tensor.shape).empty()) return;
  SymmetryCheck check(tensor, storage);
  for (const Permutation& exchange : exchanges_of(tensor.symmetry, count_of(tensor.shape))) {
    for (const Box& box : sample_of_boxes(tensor.shape, exchange)) check.compare(box, exchange);
  }
  check.conclude(owner);
}

}  // namespace einfold
