// The canonical form of sparse tensors, in memory and in scratch, and the ways in from C and C++.
#include "store/sparse/sparse_array.h"

#include <cstring>
#include <map>
#include <random>

#include "device/device.h"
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
  const einfold_sparse sparse{
      sizeof sparse, 3, values.data(), indices.data(), EINFOLD_INT16, 1, starts.data(),
      EINFOLD_HOST,  0};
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

TEST(SparseTensor, MayBeOnAGpu) {
  // The matrix {{0, 0, 1}, {4, 2, 0}}, with indices from 1.
  struct Data {
    std::array<std::int32_t, 3> starts{1, 2, 4}, rows{1, 2, 2}, columns{3, 2, 1};
    std::array<float, 3> values{1, 2, 4}, vector{1, 10, 100}, result{};
  } data;
  const Device gpu({Place::sim, 1});
  const Queue queue(gpu);
  const Memory memory = gpu.allocate(sizeof data);
  const Memory pinned = gpu.allocate_pinned(sizeof data);
  auto* there = reinterpret_cast<Data*>(memory.get());
  const auto multiply = [&](const char* subscripts, bool is_compressed, std::int64_t summed) {
    std::memcpy(pinned.get(), &data, sizeof data);
    queue.copy({there, pinned.get(), sizeof data, 1, 0, 0, 1});
    queue.synchronize();
    const std::array<std::int64_t, 4> extents{2, 3, summed, 5 - summed};
    const std::array<const void*, 2> indices{is_compressed ? nullptr : &there->rows,
                                             &there->columns};
    const einfold_sparse sparse{sizeof sparse,
                                3,
                                &there->values,
                                indices.data(),
                                EINFOLD_INT32,
                                1,
                                is_compressed ? &there->starts : nullptr,
                                EINFOLD_SIM,
                                1};
    std::array<einfold_tensor, 3> tensors{};
    for (int i = 0; i < 3; ++i) {
      tensors[i].size = sizeof(einfold_tensor);
      tensors[i].shape = &extents[i == 0 ? 0 : i + 1];
      tensors[i].rank = i == 0 ? 2 : 1;
      tensors[i].dtype = EINFOLD_FLOAT32;
      tensors[i].place = EINFOLD_SIM;
      tensors[i].device = 1;
    }
    tensors[0].sparse = &sparse;
    tensors[1].data = &there->vector;
    tensors[2].data = &there->result;
    if (einfold_einsum(nullptr, subscripts, 2, tensors.data(), &tensors[2]) != EINFOLD_OK)
      throw Error(EINFOLD_ERROR_VALUE, einfold_last_error());
    queue.copy({pinned.get(), there, sizeof data, 1, 0, 0, 0});
    queue.synchronize();
    return reinterpret_cast<const Data*>(pinned.get())->result;
  };
  for (const bool is_compressed : {true, false}) {
    EXPECT_THAT(multiply("ij,j->i", is_compressed, 3), testing::ElementsAre(100, 24, 0));
    EXPECT_THAT(multiply("ij,i->j", is_compressed, 2), testing::ElementsAre(40, 20, 1));
  }
  data.rows = {2, 1, 2};
  EXPECT_THAT(multiply("ij,j->i", false, 3), testing::ElementsAre(20, 104, 0));
  data.columns[1] = 4;
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [&] { multiply("ij,j->i", true, 3); }),
              HasSubstr("(2, 4), outside its shape (2, 3)"));
}

}  // namespace
}  // namespace einfold
