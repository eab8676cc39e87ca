// Checks and queries on a caller's tensors, which every engine makes before opening them.
#pragma once

#include <optional>

#include "einfold/store.hpp"
#include "expr/expression.h"
#include "store/storage.h"

namespace einfold {

struct PackedData;
struct SparseSource;

struct Tensor::Backing {
  Storage file{};  // an open file or stripes, positioned at the element (0, ..., 0)
  std::optional<Store> store{};
  std::shared_ptr<const SparseSource> sparse{};  // a run sorts it into a SparseArray
  std::shared_ptr<const PackedData> packed{};    // with a `store` that has no functions
};

// A tensor of this layout with its first element at `storage`, which is how one engine hands its
// data to another. The storage must outlive the tensor's use.
Tensor tensor_in(const Storage& storage, Tensor layout);

// A file given by its path. All ranks see the same file, and as a result it takes any shape.
inline bool is_named_file(const Tensor& tensor) {
  return tensor.place == Place::file && !tensor.backing;
}
inline bool is_on_gpu(const Tensor& tensor) { return tensor.place >= Place::cuda; }
inline bool is_striped(const Tensor& tensor) { return is_on_gpu(tensor) && tensor.backing; }
inline const Store* store_of(const Tensor& tensor) {
  return tensor.backing && tensor.backing->store ? &*tensor.backing->store : nullptr;
}
inline const PackedData* packed_data_of(const Tensor& tensor) {
  return tensor.backing ? tensor.backing->packed.get() : nullptr;
}
inline const SparseSource* sparse_of(const Tensor& tensor) {
  return tensor.backing ? tensor.backing->sparse.get() : nullptr;
}

// Equal for two backings that get the same plans.
Shape backing_key(const Tensor& tensor);

// The tensor with its strides and without its data, as a plan may keep it. A store keeps its
// chunks.
Tensor layout_of(const Tensor& tensor);
// Whether a plan for that layout serves the tensor. The stride of an extent of 1 means nothing.
bool has_layout(const Tensor& tensor, const Tensor& layout);

std::optional<DeviceId> first_gpu(std::span<const Tensor> tensors,
                                  std::span<const Tensor> more = {});

// For a rank's block, the whole tensor with no data. Otherwise the tensor itself.
Tensor whole_of(const Tensor& tensor);

DeviceId location_of(const Tensor& tensor);
std::vector<Index> strides_of(const Tensor& tensor);

// Whether the tensor is only a description: it has elements, but no memory, file or store.
bool is_description(const Tensor& tensor);

// Throws unless the strides match the shape, and everything is within the limits.
void check_layout(const Tensor& tensor, std::string_view owner);

// The element's size, except on the host, where a complex number aligns as its real part.
Index alignment_of(const Tensor& tensor);

// Throws unless the tensor has a path, a backing, aligned data, or no elements.
void check_data(const Tensor& tensor, std::string_view owner);
[[noreturn]] void reject_address(const void* data, Index alignment, std::string_view owner);

void check_cast(DType from, DType to, std::string_view what, Casting casting);

// Throws unless `out` has this shape, and no two of its elements share memory.
void check_output(const Tensor& out, const Shape& shape, std::string_view owner);

// The bytes that a tensor spans, relative to its data. Empty if it has no elements.
Reach byte_span(const Tensor& tensor);

// Whether a large host array has no pages yet, so that its bytes still count as free memory.
bool lacks_pages(const Tensor& tensor);

inline bool spans_overlap(const void* first, const Reach& first_span, const void* second,
                          const Reach& second_span) {
  const auto distance = static_cast<Index>(reinterpret_cast<std::uintptr_t>(second) -
                                           reinterpret_cast<std::uintptr_t>(first));
  return first_span.low < first_span.high && second_span.low < second_span.high &&
         first_span.low < distance + second_span.high &&
         distance + second_span.low < first_span.high;
}

}  // namespace einfold
