#include "runtime/tensors.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/errors.h"
#include "runtime/packed.h"
#include "runtime/sparse_tensors.h"

namespace einfold {
namespace {

constexpr std::array casting_names{"no", "equiv", "safe", "same_kind", "unsafe"};

// Searches for two indices with the same offset, from the longest stride down. For a slice or a
// transposition, the search has only one choice at each axis.
class SelfOverlap {
 public:
  explicit SelfOverlap(const Tensor& tensor) {
    for (int axis = 0; axis < count_of(tensor.strides); ++axis) {
      if (tensor.shape[axis] < 2) continue;
      axes_.emplace_back(std::abs(tensor.strides[axis]), tensor.shape[axis] - 1);
      reach_ += axes_.back().first * axes_.back().second;
    }
    std::ranges::sort(axes_, std::greater{});
  }

  // Also true if the search is too long to finish.
  bool is_possible() { return can_cancel(0, 0, reach_, false); }

 private:
  bool can_cancel(size_t axis, Index offset, Index reach, bool has_moved) {
    if (axis == axes_.size()) return has_moved && offset == 0;
    const auto [stride, most] = axes_[axis];
    reach -= stride * most;
    const Index first = has_moved ? std::max(-most, (-reach - offset) / stride) : 0;
    for (Index step = first; step <= std::min(most, (reach - offset) / stride); ++step) {
      if (--patience_ < 0) return true;
      if (can_cancel(axis + 1, offset + (step * stride), reach, has_moved || step != 0))
        return true;
    }
    return false;
  }

  std::vector<std::pair<Index, Index>> axes_;  // a stride, and the last index
  Index reach_ = 0;
  int patience_ = 1 << 22;
};

}  // namespace

Tensor tensor_of(Store store) {
  checked_volume(store.shape, size_of(store.dtype), "a store");
  if (!store.chunks.empty() &&
      (store.chunks.size() != store.shape.size() || std::ranges::min(store.chunks) < 1)) {
    fail_value("a store of shape ", format_shape(store.shape), " has chunks of shape ",
               format_shape(store.chunks), ". Give a positive extent for each axis, or no chunks.");
  }
  for (size_t axis = 0; axis < store.chunks.size(); ++axis) {
    store.chunks[axis] = std::min(store.chunks[axis], std::max<Index>(store.shape[axis], 1));
  }
  Tensor tensor{.dtype = store.dtype, .shape = store.shape, .place = Place::file};
  tensor.backing = std::make_shared<const Tensor::Backing>(Tensor::Backing{{}, std::move(store)});
  return tensor;
}

Tensor tensor_in(const Storage& storage, Tensor layout) {
  layout.data = storage.memory;
  layout.place = storage.where().place;
  layout.device = storage.where().ordinal;
  layout.path.clear();
  layout.backing = storage.file == nullptr && storage.packed == nullptr &&
                           storage.stripes == nullptr && storage.sparse == nullptr
                       ? nullptr
                       : std::make_shared<const Tensor::Backing>(Tensor::Backing{storage});
  return layout;
}

Shape backing_key(const Tensor& tensor) {
  if (!tensor.backing) return {};
  if (sparse_of(tensor) != nullptr) return sparse_key(tensor);
  Shape key = tensor.backing->store ? tensor.backing->store->chunks : Shape{0};
  key.push_back(1);
  return key;
}

Tensor layout_of(const Tensor& tensor) {
  Tensor layout = tensor;
  layout.data = nullptr;
  layout.path.clear();
  layout.strides = strides_of(tensor);
  if (const Store* store = store_of(tensor)) {
    layout.backing = tensor_of({store->dtype, store->shape, store->chunks}).backing;
  }
  return layout;
}

bool has_layout(const Tensor& tensor, const Tensor& layout) {
  const auto fields = [](const Tensor& each) {
    return std::tie(each.dtype, each.shape, each.conjugated, each.whole_shape, each.origin,
                    each.symmetry);
  };
  if (fields(tensor) != fields(layout) || location_of(tensor) != location_of(layout) ||
      backing_key(tensor) != backing_key(layout) ||
      (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size())) {
    return false;
  }
  Index dense = 1;
  for (int axis = count_of(tensor.shape) - 1; axis >= 0; --axis) {
    const Index stride = tensor.strides.empty() ? dense : tensor.strides[axis];
    if (tensor.shape[axis] > 1 && stride != layout.strides[axis]) return false;
    dense *= std::max<Index>(tensor.shape[axis], 1);
  }
  return true;
}

std::optional<DeviceId> first_gpu(std::span<const Tensor> tensors, std::span<const Tensor> more) {
  for (const auto& range : {tensors, more}) {
    const auto found = std::ranges::find_if(range, is_on_gpu);
    if (found != range.end()) return location_of(*found);
  }
  return std::nullopt;
}

DeviceId location_of(const Tensor& tensor) {
  return {tensor.place, tensor.place >= Place::cuda ? tensor.device : 0};
}

std::vector<Index> strides_of(const Tensor& tensor) {
  return tensor.strides.empty() ? c_order_strides(tensor.shape) : tensor.strides;
}

bool is_description(const Tensor& tensor) {
  if (const PackedData* packed = packed_data_of(tensor)) return is_description(packed->data);
  if (tensor.place == Place::file) return tensor.path.empty() && !tensor.backing;
  return tensor.data == nullptr && !is_striped(tensor) && std::ranges::count(tensor.shape, 0) == 0;
}

void check_layout(const Tensor& tensor, std::string_view owner) {
  if (tensor.place > Place::hip || (tensor.device < 0 && !is_striped(tensor)))
    fail_value(owner, " is in an unknown place.");
  checked_volume(tensor.shape, size_of(tensor.dtype), owner);
  if (tensor.symmetry != Symmetry{})
    check_axes(tensor.is_block() ? tensor.whole_shape : tensor.shape, tensor.symmetry, owner);
  if (tensor.strides.empty()) return;
  if (tensor.strides.size() != tensor.shape.size()) {
    fail_value(owner, " has shape ", format_shape(tensor.shape), ", but strides ",
               format_shape(tensor.strides), ".");
  }
  double span = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] == 1) continue;
    span += std::abs(static_cast<double>(tensor.strides[axis])) *
            static_cast<double>(tensor.shape[axis]);
  }
  if (span * static_cast<double>(size_of(tensor.dtype)) > 2 * static_cast<double>(size_limit)) {
    fail_value("the strides ", format_shape(tensor.strides), " of ", owner,
               " span over 2^62 bytes.");
  }
}

void check_cast(DType from, DType to, std::string_view what, Casting casting) {
  if (can_cast(from, to, casting)) return;
  fail_type("cannot cast ", what, " from ", name_of(from), " to ", name_of(to),
            " under the casting rule '", casting_names.at(static_cast<size_t>(casting)),
            "'. To allow it, use the rule '",
            can_cast(from, to, Casting::same_kind) ? "same_kind" : "unsafe", "'.");
}

Index alignment_of(const Tensor& tensor) {
  const bool by_parts = tensor.place == Place::host && kind_of(tensor.dtype) == Kind::complex;
  return size_of(tensor.dtype) / (by_parts ? 2 : 1);
}

void check_data(const Tensor& tensor, std::string_view owner) {
  if (const PackedData* packed = packed_data_of(tensor)) return check_data(packed->data, owner);
  const Index alignment = alignment_of(tensor);
  const bool is_aligned = reinterpret_cast<Index>(tensor.data) % alignment == 0;
  if (is_description(tensor) || (!is_aligned && byte_span(tensor).high > 0)) {
    reject_address(tensor.data, alignment, owner);
  }
}

void reject_address(const void* data, Index alignment, std::string_view owner) {
  if (data == nullptr) fail_value(owner, " has no data.");
  fail_value("the address of ", owner, " is not a multiple of ", alignment,
             ", as its type requires. Pass an aligned copy.");
}

void check_output(const Tensor& out, const Shape& shape, std::string_view owner) {
  if (sparse_of(out) != nullptr)
    fail_type(owner, " is sparse, but results are dense. Give it an array, a store or a path.");
  check_layout(out, owner);
  if (out.shape != shape) {
    fail_value(owner, " has shape ", format_shape(out.shape), ", but the result has shape ",
               format_shape(shape), ".");
  }
  if (std::ranges::count(shape, 0) > 0) return;
  for (int axis = 0; axis < count_of(out.strides); ++axis) {
    if (out.strides[axis] == 0 && shape[axis] > 1) {
      fail_value(owner, " has stride 0 in dimension ", axis, ", so its elements share memory.");
    }
  }
  if (SelfOverlap(out).is_possible()) {
    fail_value(owner, " has shape ", format_shape(shape), " and strides ",
               format_shape(out.strides),
               ", so its elements may share memory. Give each one a place of its own.");
  }
}

Reach byte_span(const Tensor& tensor) {
  // Unsigned, since this also sees tensors that have not been checked yet.
  auto dense = static_cast<std::uint64_t>(size_of(tensor.dtype));
  const std::uint64_t size = dense;
  std::uint64_t below = 0;
  std::uint64_t above = size;
  for (int axis = count_of(tensor.shape) - 1; axis >= 0; --axis) {
    const std::uint64_t extent = tensor.shape[axis];
    if (extent == 0) return {};
    const bool given = axis < count_of(tensor.strides);
    (given && tensor.strides[axis] < 0 ? below : above) +=
        (extent - 1) * (given ? tensor.strides[axis] * size : dense);
    dense *= extent;
  }
  return {static_cast<Index>(below), static_cast<Index>(above)};
}

Tensor whole_of(const Tensor& tensor) {
  if (!tensor.is_block()) return tensor;
  Tensor whole{.dtype = tensor.dtype,
               .shape = tensor.whole_shape,
               .place = tensor.place,
               .device = tensor.device};
  whole.conjugated = tensor.conjugated;
  whole.backing = tensor.backing;
  return whole;
}

bool lacks_pages(const Tensor& tensor) {
  const Reach span = byte_span(tensor);
  if (tensor.place != Place::host || span.high - span.low < 64 * MiB) return false;
  if (tensor.data == nullptr) return true;
  const auto middle = reinterpret_cast<Index>(tensor.data) + ((span.low + span.high) / 2);
  unsigned char resident = 1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  mincore(reinterpret_cast<void*>(round_down(middle, sysconf(_SC_PAGESIZE))), 1, &resident);
  return (resident & 1U) == 0;
}

}  // namespace einfold
