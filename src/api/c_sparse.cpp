#include "api/c_sparse.h"

#include <algorithm>

#include "api/c_bridge.h"
#include "einfold/sparse.hpp"

namespace einfold {

Tensor with_entries(const Tensor& described, const einfold_sparse* caller) {
  if (described.is_block()) fail_value("a sparse tensor is whole, and takes no whole_shape.");
  const einfold_sparse given =
      read_sized(caller, offsetof(einfold_sparse, starts) + sizeof(void*), "einfold_sparse");
  if (given.index_dtype < EINFOLD_INT8 || given.index_dtype > EINFOLD_UINT64) {
    fail_type("an einfold_sparse has index_dtype ", given.index_dtype,
              ". Set it to a type of integers, such as EINFOLD_INT64.");
  }
  if (given.place < EINFOLD_HOST || given.place > EINFOLD_HIP)
    fail_value("an einfold_sparse has place ", given.place, ". Set it to an einfold_place.");
  checked_volume(described.shape, 1, "a sparse tensor");
  Sparse sparse{.shape = described.shape,
                .values = {given.values, described.dtype, {given.count}},
                .first_index = given.first_index};
  const void* starts = given.count == 0 ? nullptr : given.starts;  // empty lists may all be NULL
  for (int axis = 0; axis < count_of(sparse.shape); ++axis) {
    required(given.indices, "indices");
    Tensor indices{given.indices[axis], static_cast<DType>(given.index_dtype), {given.count}};
    if (indices.data == nullptr && starts != nullptr && !sparse.compressed_axis) {
      indices = {starts, indices.dtype, {sparse.shape[axis] + 1}};
      sparse.compressed_axis = axis;
    }
    sparse.indices.push_back(std::move(indices));
  }
  const auto put = [&](Tensor& vector) {
    vector.place = static_cast<Place>(given.place);
    vector.device = given.device;
  };
  put(sparse.values);
  std::ranges::for_each(sparse.indices, put);
  if (starts != nullptr && !sparse.compressed_axis)
    fail_value("an einfold_sparse has `starts`, so the `indices` of one axis must be NULL.");
  Tensor tensor = sparse_tensor(std::move(sparse));
  tensor.conjugated = described.conjugated;
  return tensor;
}

}  // namespace einfold
