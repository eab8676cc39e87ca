// The canonical form of sparse tensors, in memory and in scratch, and the ways in from C and C++.
#include "store/sparse/sparse_array.h"

#include <map>
#include <random>

#include "einfold/einfold.hpp"
#include "einfold/sparse.h"
#include "einfold/sparse.hpp"
#include "support/testing.h"

namespace einfold {
namespace {

TEST(SparseArray, SortsInAnyOrderOfAxesWithAnyMemory) {
  const Index wide = Index{1} << 40;
  std::mt19937_64 random(1);
  std::vector<std::array<Index, 4>> listed(20000);  // three indices, and a value
  for (auto& [i, j, k, value] : listed) {
    std::tie(i, j, k) = std::tuple(random() % 30, wide - 1 - (random() % 20), random() % 40);
    value = static_cast<Index>(random() % 100);
  }
  const SparseSource source{
      {DType::int64, {30, wide, 40}}, 20000, "t", 0, [&](const AddEntry& add) {
        for (const auto& entry : listed) add({entry.data(), 3}, &entry[3]);
      }};
  for (const std::array<Index, 3> strides :
       {std::array<Index, 3>{wide * 40, 40, 1}, {1, 1200, 30}}) {
    std::map<Index, Index> expected;
    for (const auto& [i, j, k, value] : listed)
      expected[(i * strides[0]) + (j * strides[1]) + (k * strides[2])] += value;
    for (const size_t words : {40000, 39998, 1000, 12}) {
      std::vector<SparseArray::Word> memory(words);
      const SparseArray array(source, strides, memory, {});
      ASSERT_EQ(array.size(), std::ssize(expected));
      SparseArray::Cursor cursor(array);
      std::map<Index, Index> found;
      for (const Index* entry = cursor.seek(0); entry != nullptr; entry = cursor.seek(*entry + 1))
        found[entry[0]] = entry[1];
      ASSERT_EQ(found, expected);
      for (int trial = 0; trial < 500; ++trial) {
        const auto& [i, j, k, value] = listed[random() % listed.size()];
        const Index sought = (i * strides[0]) + (j * strides[1]) + (k * strides[2]) - (trial % 2);
        const Index* entry = cursor.seek(sought);
        ASSERT_NE(entry, nullptr);
        ASSERT_EQ(*entry, expected.lower_bound(sought)->first);
      }
    }
  }
}

TEST(SparseTensor, IsAnOperandButNoOutput) {
  const std::array<std::int32_t, 6> pairs{1, 2, 0, 0, 1, 2};
  const std::array values{1.0, 2.0, 4.0};
  const Tensor a = sparse_tensor(
      {.shape = {2, 3},
       .values = {values.data(), DType::float64, {3}},
       .indices = {{pairs.data(), DType::int32, {3}, {2}}, {&pairs[1], DType::int32, {3}, {2}}}});
  std::array<double, 6> dense{};
  einsum("ij->ji", {a}, {dense.data(), DType::float64, {3, 2}});
  EXPECT_THAT(dense, testing::ElementsAre(2, 0, 0, 0, 0, 5));
  EXPECT_THAT(error_of(EINFOLD_ERROR_TYPE, [&] { einsum("ij", {a}, a); }), HasSubstr("is sparse"));
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE,
                       [&] {
                         sparse_tensor({.shape = {2},
                                        .values = {values.data(), DType::float64, {3}},
                                        .indices = {{pairs.data(), DType::int32, {2}}}});
                       }),
              HasSubstr("must be a vector of 3"));
}

TEST(SparseTensor, ComesFromCInCompressedRows) {
  const std::array<std::int64_t, 2> shape{2, 3};
  std::array<std::int16_t, 3> starts{1, 2, 4};
  std::array<std::int16_t, 3> columns{3, 2, 1};
  const std::array values{1.0F, 2.0F, 4.0F};
  const std::array<const void*, 2> indices{nullptr, columns.data()};
  const einfold_sparse sparse{sizeof sparse, 3, values.data(), indices.data(),
                              EINFOLD_INT16, 1, starts.data()};
  std::array<float, 6> dense{};
  einfold_tensor out{};
  out.size = sizeof out;
  out.shape = shape.data();
  out.rank = 2;
  out.dtype = EINFOLD_FLOAT32;
  einfold_tensor a = out;
  a.sparse = &sparse;
  out.data = dense.data();
  ASSERT_EQ(einfold_einsum(nullptr, "ij", 1, &a, &out), EINFOLD_OK) << einfold_last_error();
  EXPECT_THAT(dense, testing::ElementsAre(0, 0, 1, 4, 2, 0));

  columns[1] = 4;
  ASSERT_EQ(einfold_einsum(nullptr, "ij", 1, &a, &out), EINFOLD_ERROR_VALUE);
  EXPECT_THAT(einfold_last_error(), HasSubstr("(2, 4), outside its shape (2, 3): the index 4"));
  starts[1] = 9;
  ASSERT_EQ(einfold_einsum(nullptr, "ij", 1, &a, &out), EINFOLD_ERROR_VALUE);
  EXPECT_THAT(einfold_last_error(), HasSubstr("bad index pointer"));
}

}  // namespace
}  // namespace einfold
