#include "runtime/sparse_tensors.h"

#include <algorithm>
#include <cstring>

#include "base/scalars.h"
#include "einfold/sparse.hpp"
#include "machine/sparse_room.h"
#include "runtime/open_tensors.h"
#include "store/formats.h"
#include "store/sparse/sparse_array.h"

namespace einfold {
namespace {

// With less, sorting in a file would take a system call for every few entries.
constexpr Index least_sorting_bytes = 12 * KiB;

constexpr std::string_view sparse_name = "a sparse operand";

Tensor tensor_over(SparseSource source) {
  const ArrayLayout& layout = source.layout;
  Tensor tensor{nullptr, layout.dtype, layout.shape, layout.strides(), Place::file};
  tensor.backing = std::make_shared<const Tensor::Backing>(
      Tensor::Backing{.sparse = std::make_shared<const SparseSource>(std::move(source))});
  return tensor;
}

void check_vector(Tensor& vector, std::string_view role, Index length) {
  const std::string owner = concat("the ", role, " of ", sparse_name);
  check_layout(vector, owner);
  if (vector.place != Place::host || vector.conjugated || vector.is_block())
    fail_value(owner, " must be plain numbers in host memory.");
  if (vector.shape != Shape{length}) {
    fail_value(owner, " have shape ", format_shape(vector.shape), ", but must be a vector of ",
               length, ".");
  }
  if (is_description(vector)) fail_value(owner, " have no data.");
  vector.strides = strides_of(vector);
}

const void* element_of(const Tensor& vector, Index at) {
  return static_cast<const std::byte*>(vector.data) +
         (at * vector.strides[0] * size_of(vector.dtype));
}

Index index_in(const Tensor& vector, Index at) {
  return visit_dtype(vector.dtype, [&]<class T>(T index) -> Index {
    if constexpr (std::is_integral_v<T>) {
      std::memcpy(&index, element_of(vector, at), sizeof index);
      if (std::in_range<Index>(+index)) return static_cast<Index>(index);
    }
    return INT64_MAX;
  });
}

void list_vectors(const Sparse& sparse, const AddEntry& add) {
  const Index count = sparse.values.shape[0];
  const int compressed = sparse.compressed_axis.value_or(-1);
  Shape indices(sparse.shape.size());
  Index entry = 0;
  const auto add_next = [&](Index group) {
    for (int axis = 0; axis < count_of(indices); ++axis) {
      indices[axis] =
          axis == compressed ? group + sparse.first_index : index_in(sparse.indices[axis], entry);
    }
    add(indices, element_of(sparse.values, entry++));
  };
  if (compressed < 0) {
    while (entry < count) add_next(0);
    return;
  }
  Index group = 0;
  const auto next_start = [&] {
    return std::max(index_in(sparse.indices[compressed], group++), -size_limit) -
           sparse.first_index;
  };
  expand_starts(sparse_name, sparse.shape[compressed], count, next_start, add_next);
}

}  // namespace

Tensor sparse_tensor(Sparse sparse) {
  const int axes = count_of(sparse.shape);
  const int compressed = sparse.compressed_axis.value_or(-1);
  const ArrayLayout layout{sparse.values.dtype, sparse.shape, axes > 1 && compressed == axes - 1};
  layout.bytes(sparse_name);
  if (count_of(sparse.indices) != axes) {
    fail_value(sparse_name, " of shape ", format_shape(sparse.shape), " has ",
               counted(count_of(sparse.indices), "vector"), " of indices. Give one for each axis.");
  }
  if (sparse.compressed_axis && (compressed < 0 || compressed >= axes))
    fail_value(sparse_name, " of shape ", format_shape(sparse.shape), " has no axis ", compressed,
               ".");
  if (sparse.first_index != 0 && sparse.first_index != 1)
    fail_value("the first index of ", sparse_name, " is ", sparse.first_index, ", not 0 or 1.");
  const Index count = checked_volume(sparse.values.shape, 1, sparse_name);
  check_vector(sparse.values, "values", count);
  for (int axis = 0; axis < axes; ++axis) {
    Tensor& indices = sparse.indices[axis];
    const Kind kind = kind_of(indices.dtype);
    if (kind != Kind::signed_integer && kind != Kind::unsigned_integer) {
      fail_type("the indices of ", sparse_name, " are ", name_of(indices.dtype),
                ", but must be integers.");
    }
    axis == compressed ? check_vector(indices, "index pointers", sparse.shape[axis] + 1)
                       : check_vector(indices, "indices", count);
  }
  return tensor_over({layout, count, std::string(sparse_name), sparse.first_index,
                      [sparse](const AddEntry& add) { list_vectors(sparse, add); }});
}

Tensor sparse_file(const std::string& path, const SparseSource& found) {
  SparseSource source = found;
  source.list = [path, layout = found.layout, first = found.first_index](const AddEntry& add) {
    const ArrayName name = split_array_name(path);
    File file = File::open(name.file);
    file.watch();
    const FoundArray now = find_array(file, name.member, &layout);
    if (!now.sparse || now.sparse->first_index != first || now.layout.dtype != layout.dtype ||
        now.layout.shape != layout.shape) {
      refuse_changed(path, now.layout);
    }
    now.sparse->list(add);
    file.check_unchanged();
  };
  Tensor tensor = tensor_over(std::move(source));
  tensor.path = path;
  return tensor;
}

Index bytes_of_sparse(std::span<const Tensor> tensors) {
  Index bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (const SparseSource* source = sparse_of(tensor))
      bytes = std::min(bytes + SparseArray::bytes_for(*source), size_limit);
  }
  return bytes;
}

// The operands share the room in proportion to what they would take.
Storage OpenTensors::open_sparse(const Tensor& operand, const Machine& machine) {
  struct Held {
    Block memory;
    std::optional<SparseArray> array{};
  };
  const SparseSource& source = *sparse_of(operand);
  if (operand.dtype != source.layout.dtype)
    fail_value("the tensor of a sparse operand must keep the type of its values.");
  std::shared_ptr<const SparseArray>& array = sparse_[&source];
  if (!array) {
    Index bytes = SparseArray::bytes_for(source);
    if (const Index room = sparse_room(machine); room < machine.sparse_bytes) {
      const double share = static_cast<double>(room) / static_cast<double>(machine.sparse_bytes);
      bytes = std::max(static_cast<Index>(share * static_cast<double>(bytes)),
                       std::min(bytes, least_sorting_bytes));
    }
    const size_t words = bytes / 3 * 2 / sizeof(SparseArray::Word);
    const auto held = std::make_shared<Held>(
        Held{Block({}, {.bytes = bytes / 3 * 2, .room = machine.host_budget - (bytes / 3)})});
    auto* memory = reinterpret_cast<SparseArray::Word*>(held->memory.data());
    array = {held, &held->array.emplace(source, source.layout.strides(), std::span(memory, words),
                                        decoding_)};
  }
  return {.device = {Place::file}, .sparse = array.get()};
}

}  // namespace einfold
