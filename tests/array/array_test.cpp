#include "einfold/array.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

namespace einfold::arrays {
namespace {

std::vector<double> values_of(const Array& array) {
  std::vector<double> values(array.size());
  array.read({values.data(), DType::float64, array.shape()});
  return values;
}

class Arrays : public testing::TestWithParam<const char*> {
 private:
  Scope scope_{{{"devices", GetParam()}, {"device-memory", "64KiB"}, {"host-memory", "256KiB"}}};
};

TEST_P(Arrays, NumbersTakeTheTypeOfTheArray) {
  const Array x = full({2}, 100, DType::int8);
  EXPECT_EQ((x + 100).dtype(), DType::int8);
  EXPECT_THAT(values_of(x + 100), testing::ElementsAre(-56, -56));
  EXPECT_EQ((x.astype(DType::float32) * 0.5).dtype(), DType::float32);
  EXPECT_THROW(x + 300, RangeError);
  EXPECT_THROW(apply("expp", {x}), Error);
}

TEST_P(Arrays, AnAssignmentMayOverlapItself) {
  constexpr std::int64_t count = 30'000;
  const Array x = positions({count}).astype(DType::float64);
  x[{{.start = 1}}].assign(x[{{.stop = -1}}]);
  std::vector<double> expected(count);
  std::iota(expected.begin() + 1, expected.end(), 0);
  EXPECT_EQ(values_of(x), expected);
}

TEST_P(Arrays, AChainEndsInReductions) {
  const Array x = positions({150, 101}).astype(DType::int32);
  const Array distance = apply("absolute", {x - 5000});
  EXPECT_EQ(reduce(Reduction::argmin, distance).item<int>(), 5000);
  const Array columns = reduce(Reduction::max, x.transpose({1, 0}), {.axes = {{1}}});
  EXPECT_EQ(columns[{Slice::at(-1)}].item<int>(), (150 * 101) - 1);
  const auto total = reduce(Reduction::sum, apply("exp", {-x})).item<double>();
  EXPECT_NEAR(total, 1 / (1 - std::exp(-1.0)), 1e-14);
}

TEST_P(Arrays, ProductsAndFactorizationsTakeThem) {
  const Array a = Random(1).normal({20, 20});
  const Array x = Random(2).uniform({20});
  const Array b = tensordot(a, x, {1}, {0});
  EXPECT_THAT(values_of(b),
              testing::Pointwise(testing::DoubleNear(1e-12), values_of(einsum("ij,j", {a, x}))));
  const Array solved = factorize({linalg::Operation::solve}, {a, b})[0];
  EXPECT_THAT(values_of(solved), testing::Pointwise(testing::DoubleNear(1e-9), values_of(x)));
}

TEST_P(Arrays, BorrowedMemoryIsCurrentOnReturn) {
  std::vector<double> memory{1, 2, 3};
  const Array x = borrow({memory.data(), DType::float64, {3}});
  const Array before = x * 2;
  memory[0] = 10;
  apply("add", {x, 1}, x);
  EXPECT_THAT(memory, testing::ElementsAre(11, 3, 4));
  EXPECT_THAT(values_of(before), testing::ElementsAre(2, 4, 6));
}

INSTANTIATE_TEST_SUITE_P(, Arrays, testing::Values("cpu", "sim:2"));

}  // namespace
}  // namespace einfold::arrays
