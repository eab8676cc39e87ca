#include "runtime/sparse_tensors.h"

#include <algorithm>
#include <cstring>

#include "base/scalars.h"
#include "machine/sparse_room.h"
#include "runtime/open_tensors.h"
#include "runtime/strided.h"
#include "store/formats.h"
#include "store/sparse/sparse_array.h"

namespace einfold {
namespace {

// With less, sorting in a file would take a system call for every few entries.
constexpr Index least_sorting_bytes = 12 * KiB;

constexpr std::string_view sparse_name = "a sparse operand";

Tensor tensor_over(SparseSource source) {
  const ArrayLayout& layout = source.layout;
  Tensor tensor{nullptr, layout.dtype, layout.shape, source.strides(), Place::file};
  tensor.backing = std::make_shared<const Tensor::Backing>(
      Tensor::Backing{.sparse = std::make_shared<const SparseSource>(std::move(source))});
  return tensor;
}

void check_vector(Tensor& vector, std::string_view role, Index length, DeviceId place) {
  const std::string owner = concat("the ", role, " of ", sparse_name);
  check_layout(vector, owner);
  if (vector.place == Place::file || vector.backing || vector.conjugated || vector.is_block())
    fail_value(owner, " must be plain numbers in the memory of the host or of a GPU.");
  if (location_of(vector) != place) {
    fail_value(owner, " are on ", location_of(vector).name(), ", but its values on ", place.name(),
               ". Put them in one place.");
  }
  if (vector.shape != Shape{length}) {
    fail_value(owner, " have shape ", format_shape(vector.shape), ", but must be a vector of ",
               length, ".");
  }
  if (is_description(vector)) fail_value(owner, " have no data.");
  if (place.is_gpu()) check_data(vector, owner);
  vector.strides = strides_of(vector);
}

const std::byte* element_of(const Tensor& vector, Index at) {
  return static_cast<const std::byte*>(vector.data) +
         (at * vector.strides[0] * size_of(vector.dtype));
}

void read_indices(const Tensor& vector, Span range, Index* indices) {
  const std::byte* first = element_of(vector, range.begin);
  const Index step = vector.strides[0] * size_of(vector.dtype);
  visit_dtype(vector.dtype, [&]<class T>(T index) {
    if constexpr (std::is_integral_v<T>) {
      for (Index i = 0, count = range.size(); i < count; ++i) {
        std::memcpy(&index, first + (i * step), sizeof index);
        indices[i] = std::in_range<Index>(+index) ? static_cast<Index>(index) : INT64_MAX;
      }
    }
  });
}

// The number of entries before this row or column of the compressed axis.
Index start_of(const Sparse& sparse, Index group) {
  Index start = 0;
  read_indices(sparse.indices[sparse.compressed_axis.value()], {group, group + 1}, &start);
  return std::max(start, -size_limit) - sparse.first_index;
}

Index count_entries(const Sparse& sparse) {
  if (!sparse.compressed_axis) return sparse.values.shape[0];
  Index group = 0;
  expand_starts(
      sparse_name, sparse.shape[*sparse.compressed_axis], sparse.values.shape[0],
      [&] { return start_of(sparse, group++); }, [](Index) {});
  return start_of(sparse, group - 1);
}

void read_entries(const Sparse& sparse, EntryBlock& block) {
  const Span range = block.range;
  const int compressed = sparse.compressed_axis.value_or(-1);
  for (int axis = 0; axis < count_of(sparse.shape); ++axis) {
    if (axis != compressed) read_indices(sparse.indices[axis], range, block.along(axis));
  }
  const Tensor& values = sparse.values;
  const Index size = size_of(values.dtype);
  const Index run = values.strides[0] == 1 ? range.size() : 1;
  for (Index i = 0; i < range.size(); i += run)
    std::memcpy(&block.values[i * size], element_of(values, range.begin + i), run * size);
  if (compressed < 0) return;
  Index group = 0;
  for (Index last = sparse.shape[compressed] - 1; group < last;) {
    const Index middle = (group + last) / 2;
    start_of(sparse, middle + 1) <= range.begin ? group = middle + 1 : last = middle;
  }
  for (Index done = range.begin; done < range.end; ++group) {
    const Index end = std::min(start_of(sparse, group + 1), range.end);
    std::fill_n(block.along(compressed) + (done - range.begin), end - done,
                group + sparse.first_index);
    done = end;
  }
}

void list_blocks(const SparseSource& source, const AddEntry& add) {
  Shape indices(source.layout.shape.size());
  for_each_block(source, {0, source.count()}, [&](const EntryBlock& block) {
    for (Index i = 0; i < block.size(); ++i) {
      for (int axis = 0; axis < count_of(indices); ++axis) indices[axis] = block.along(axis)[i];
      add(indices, &block.values[i * size_of(source.layout.dtype)]);
    }
  });
}

// Brings a GPU's vector to the host a piece at a time, for reading in order.
class VectorReader {
 public:
  VectorReader(const Tensor& vector, DType dtype)
      // NOLINTNEXTLINE(*-const-cast): it is only read.
      : tile_({static_cast<std::byte*>(const_cast<void*>(vector.data)), location_of(vector)}, 0,
              vector.dtype, dtype, {{vector.shape[0], vector.strides[0], 0, 1}}),
        size_(size_of(dtype)),
        piece_(std::min(vector.shape[0], piece_elements) * size_) {}

  const std::byte* next() {
    const Index place = next_ % piece_elements;
    if (place == 0)
      tile_.read(next_, std::min(next_ + piece_elements, tile_.elements()), piece_.data());
    ++next_;
    return &piece_[place * size_];
  }

  Index next_index() {
    Index index = 0;
    std::memcpy(&index, next(), sizeof index);
    return index;
  }

 private:
  static constexpr Index piece_elements = 16384;

  StoredTile tile_;
  Index size_;
  std::vector<std::byte> piece_;
  Index next_ = 0;
};

void list_from_gpu(const Sparse& sparse, const AddEntry& add) {
  VectorReader values(sparse.values, sparse.values.dtype);
  std::vector<VectorReader> readers;
  for (const Tensor& vector : sparse.indices) readers.emplace_back(vector, DType::int64);
  const int compressed = sparse.compressed_axis.value_or(-1);
  Shape indices(sparse.shape.size());
  const auto add_next = [&](Index group) {
    for (int axis = 0; axis < count_of(indices); ++axis)
      indices[axis] = axis == compressed ? group + sparse.first_index : readers[axis].next_index();
    add(indices, values.next());
  };
  const Index count = sparse.values.shape[0];
  if (compressed < 0) {
    for (Index entry = 0; entry < count; ++entry) add_next(0);
    return;
  }
  const auto next_start = [&] {
    return std::max(readers[compressed].next_index(), -size_limit) - sparse.first_index;
  };
  expand_starts(sparse_name, sparse.shape[compressed], count, next_start, add_next);
}

}  // namespace

Tensor sparse_tensor(Sparse sparse) {
  const int axes = count_of(sparse.shape);
  const int compressed = sparse.compressed_axis.value_or(-1);
  const ArrayLayout layout{sparse.values.dtype, sparse.shape, axes > 1 && compressed == axes - 1};
  check_sparse_size(layout, sparse_name);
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
  const DeviceId place = location_of(sparse.values);
  check_vector(sparse.values, "values", count, place);
  for (int axis = 0; axis < axes; ++axis) {
    Tensor& indices = sparse.indices[axis];
    const Kind kind = kind_of(indices.dtype);
    if (kind != Kind::signed_integer && kind != Kind::unsigned_integer) {
      fail_type("the indices of ", sparse_name, " are ", name_of(indices.dtype),
                ", but must be integers.");
    }
    axis == compressed ? check_vector(indices, "index pointers", sparse.shape[axis] + 1, place)
                       : check_vector(indices, "indices", count, place);
  }
  SparseSource source{layout, count, std::string(sparse_name), sparse.first_index};
  const auto vectors = std::make_shared<const Sparse>(std::move(sparse));
  source.vectors = vectors;
  if (place.is_gpu()) {
    source.list = [vectors](const AddEntry& add) { list_from_gpu(*vectors, add); };
  } else {
    source.count = [vectors] { return count_entries(*vectors); };
    source.read = [vectors](EntryBlock& block) { read_entries(*vectors, block); };
    source.list = [source](const AddEntry& add) { list_blocks(source, add); };
  }
  return tensor_over(std::move(source));
}

bool is_whole_sparse(const Tensor& tensor) {
  const SparseSource* source = sparse_of(tensor);
  return source != nullptr && tensor.shape == source->layout.shape &&
         strides_agree(tensor.shape, strides_of(tensor), source->strides());
}

const Sparse* plain_matrix_of(const Tensor& tensor) {
  const SparseSource* source = sparse_of(tensor);
  if (source == nullptr || !source->vectors || count_of(tensor.shape) != 2 || tensor.conjugated ||
      !tensor.symmetry.groups.empty() || tensor.dtype != source->layout.dtype ||
      !is_whole_sparse(tensor)) {
    return nullptr;
  }
  const Sparse& sparse = *source->vectors;
  const auto is_plain = [](const Tensor& vector) {
    return vector.strides[0] == 1 &&
           reinterpret_cast<std::uintptr_t>(vector.data) % alignment_of(vector) == 0;
  };
  const DType type = sparse.indices[0].dtype;
  const bool has_plain_type =
      type == DType::int64 || (type == DType::int32 && source->entries < INT32_MAX);
  return source->entries > 0 && std::ranges::min(sparse.shape) > 0 && has_plain_type &&
                 sparse.indices[1].dtype == type && is_plain(sparse.values) &&
                 std::ranges::all_of(sparse.indices, is_plain)
             ? &sparse
             : nullptr;
}

Shape sparse_key(const Tensor& tensor) {
  Shape key{-1, sparse_of(tensor)->entries};
  if (const Sparse* matrix = plain_matrix_of(tensor)) {
    const DeviceId place = location_of(matrix->values);
    key.insert(key.end(),
               {matrix->compressed_axis.value_or(-1), matrix->first_index,
                size_of(matrix->indices[0].dtype), static_cast<Index>(place.place), place.ordinal});
  }
  return key;
}

DeviceId location_of_entries(const SparseSource& source) {
  return source.vectors ? location_of(source.vectors->values) : DeviceId{};
}

Tensor sorted_by(Tensor tensor, const std::vector<Index>& strides) {
  if (strides_agree(tensor.shape, strides_of(tensor), strides)) return tensor;
  SparseSource source = *sparse_of(tensor);
  tensor.strides = source.sorted_by = strides;
  tensor.backing = tensor_over(std::move(source)).backing;
  return tensor;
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
    array = {held, &held->array.emplace(source, source.strides(), std::span(memory, words),
                                        decoding_, machine.threads)};
  }
  return {.device = {Place::file}, .sparse = array.get()};
}

}  // namespace einfold
