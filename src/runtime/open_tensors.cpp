#include "runtime/open_tensors.h"

#include <algorithm>

#include "base/errors.h"
#include "base/log.h"
#include "expr/network.h"
#include "runtime/aliasing.h"
#include "runtime/packed.h"
#include "runtime/sparse_tensors.h"
#include "runtime/symmetry_check.h"
#include "store/formats.h"
#include "store/npy.h"
#include "store/packed_array.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

FoundArray describe_file(const std::string& path) {
  const ArrayName name = split_array_name(path);
  FoundArray found = find_array(File::open(name.file), name.member);
  for (const std::string& doubt : found.doubts) warn(doubt);
  return {.layout = std::move(found.layout),
          .text_shape = std::move(found.text_shape),
          .sparse = std::move(found.sparse)};
}

// 128 KiB of samples tripled the time of a sum over a file of 80 KB.
constexpr Index sampled_pieces = 16;
constexpr Index sampled_piece_bytes = KiB;

// A hash of evenly spaced pieces, which include both ends and cover a small array.
size_t sample_of(const Storage& storage, Index bytes) {
  const Index piece = std::min(bytes, sampled_piece_bytes);
  const Index pieces = std::min(sampled_pieces, ceil_div(bytes, sampled_piece_bytes));
  const Index step = ceil_div(bytes - piece, std::max<Index>(pieces - 1, 1));
  std::string sample(pieces * piece, '\0');
  for (Index i = 0; i < pieces; ++i) {
    storage.file->read(&sample[i * piece], piece,
                       storage.file_offset + std::min(i * step, bytes - piece));
  }
  return std::hash<std::string>{}(sample);
}

void warn_of_writer(const std::string& path) {
  warn(concat("the file of ", path, " was written while that dataset was read.\n  If the writer ",
              "changed the dataset, run again."));
}

// The stride of a dimension of extent 1 means nothing.
bool is_as_planned(const FoundArray& array, const Tensor& operand) {
  const auto long_strides = [](const std::vector<Index>& shape, const std::vector<Index>& strides) {
    std::vector<Index> kept;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != 1) kept.push_back(strides.at(axis));
    }
    return kept;
  };
  const ArrayLayout& layout = array.layout;
  const bool same_shape = array.text_shape
                              ? without_ones(layout.shape) == without_ones(operand.shape)
                              : layout.shape == operand.shape;
  return layout.dtype == operand.dtype && same_shape &&
         long_strides(layout.shape, layout.strides()) ==
             long_strides(operand.shape, strides_of(operand));
}

}  // namespace

std::vector<Storage> OpenTensors::open(std::span<const Tensor> operands,
                                       std::span<const Tensor> results, const Machine& machine,
                                       const Access& access) {
  decoding_.host_budget = machine.host_budget;
  if (machine.store_chunk_bytes) {
    box_bytes_ =
        std::min(machine.store_box_bytes(), std::max(bytes_of_stores(operands, results), KiB));
    box_buffer_ = Block({}, {.bytes = box_bytes_, .room = machine.host_budget});
  }
  std::vector<Storage> storages(operands.size());
  // Decoding can take long, so an output that cannot be written is found first.
  for (const Tensor& result : results) storages.push_back(open_result(result, access));
  for (size_t i = 0; i < operands.size(); ++i) {
    storages[i] = open_operand(operands[i], results, machine, access);
    if (!operands[i].symmetry.groups.empty())
      check_symmetry(operands[i], storages[i], concat("operand ", i));
  }
  return storages;
}

Storage OpenTensors::open_operand(const Tensor& operand, std::span<const Tensor> results,
                                  const Machine& machine, const Access& access) {
  if (const PackedData* packed = packed_data_of(operand)) {
    Access to_data = access;
    to_data.copies_operand_stores = true;  // a tile's runs lie all over the data
    return open_packed(operand, open_operand(packed->data, results, machine, to_data));
  }
  if (sparse_of(operand) != nullptr) return open_sparse(operand, machine);
  if (store_of(operand) != nullptr)
    return open_store(operand, true, false, access.copies_operand_stores);
  return is_named_file(operand)
             ? open_input(operand, own_writes_to(operand, results, access.in_place))
             : storage_of(operand);
}

Storage OpenTensors::open_result(const Tensor& result, const Access& access) {
  if (packed_data_of(result) != nullptr) return open_packed_result(result, access);
  if (store_of(result) != nullptr)
    return open_store(result, access.reads_results, true, access.copies_result_stores);
  return is_named_file(result) ? open_output(result, access.in_place) : storage_of(result);
}

Storage OpenTensors::open_packed_result(const Tensor& result, const Access& access) {
  if (!access.packs_results) fail_value("only the result of a contraction can be packed.");
  const Tensor& data = data_of(result);
  check_data(data, "the output");
  const Storage opened = open_result(data, {.reads_results = access.reads_results});
  if (!is_named_file(data) || group_->size() == 1) return open_packed(result, opened);
  const Index bytes = byte_span(data).high;
  const Storage own = claim_scratch(bytes, data.path);
  if (group_->rank() == 0) file_copies_.push_back({own, opened, bytes});
  return open_packed(result, own);
}

Storage OpenTensors::open_packed(const Tensor& tensor, const Storage& data) {
  const auto& [layout, symmetry] = *packed_data_of(tensor);
  if (const Store& store = *store_of(tensor); tensor.dtype != store.dtype ||
                                              tensor.shape != store.shape ||
                                              strides_of(tensor) != c_order_strides(store.shape)) {
    fail_value("a packed tensor must keep its type and shape, in C order.");
  }
  check_data(layout, "a packed tensor");
  packed_.push_back(std::make_shared<const PackedArray>(tensor.shape, symmetry, data, tensor.dtype,
                                                        strides_of(layout)));
  return {.device = {Place::file}, .packed = packed_.back().get()};
}

Storage OpenTensors::open_store(const Tensor& tensor, bool is_read, bool is_written,
                                bool is_copied) {
  const Store& store = *store_of(tensor);
  if ((is_read && !store.read) || (is_written && !store.write)) {
    fail_value("a store that is to be ", is_read && !store.read ? "read" : "written",
               " has no function for that.");
  }
  if (tensor.dtype != store.dtype || tensor.shape != store.shape ||
      strides_of(tensor) != c_order_strides(store.shape)) {
    fail_value("the tensor of a store must keep the store's type and shape, in C order.");
  }
  if (const Index chunk = chunk_bytes_of(store); chunk > decoding_.host_budget) {
    warn(concat("a store has chunks of ", format_bytes(chunk),
                ", which it unpacks beyond --host-memory, and more than once.\n  Raise that, or "
                "store the data in smaller chunks."));
  }
  const OpenStore& open =
      stores_.emplace_back(OpenStore{store, {box_buffer_.data(), static_cast<size_t>(box_bytes_)}});
  if (!is_copied) return {.device = {Place::file}, .store = &open};
  const Storage copy = claim_scratch(byte_span(tensor).high, "a store");
  if (is_read) copy_store(open, copy, Direction::load, decoding_.should_stop);
  if (is_written) copied_results_.emplace_back(&open, copy);
  return copy;
}

OpenTensors::OwnWrites OpenTensors::own_writes_to(const Tensor& operand,
                                                  std::span<const Tensor> results, bool in_place) {
  OwnWrites writes = OwnWrites::none;
  const ByteRegion read = ByteRegion::of(operand);
  for (const Tensor& result : results) {
    if (!Aliases(ByteRegion::of(result)).include(read)) continue;
    if (!is_named_file(data_of(result)) || in_place) return OwnWrites::anywhere;
    writes = OwnWrites::new_array;
  }
  return writes;
}

Storage OpenTensors::open_input(const Tensor& operand, OwnWrites own_writes) {
  if (const auto seen = inputs_.find(operand.path); seen != inputs_.end()) {
    const Input& input = seen->second;
    if (!is_as_planned(input.array, operand)) refuse_changed(operand.path, input.array.layout);
    return input.storage;
  }
  const ArrayName name = split_array_name(operand.path);
  if (!files_.contains(name.file)) files_.emplace(name.file, File::open(name.file));
  File& file = files_.at(name.file);
  const ArrayLayout expected{operand.dtype, operand.shape};
  FoundArray array = find_array(file, name.member, &expected);
  if (array.sparse || !is_as_planned(array, operand)) refuse_changed(operand.path, array.layout);
  if (array.file_may_grow) file.forget_changes();  // finding a dataset flushes its file
  if (array.verify) array.verify();
  Storage storage = Storage::in(file, array.layout.data_offset);
  if (array.decode) {
    const Index bytes = array.layout.bytes(operand.path);
    storage = claim_scratch(bytes, operand.path);
    array.decode({*storage.file, storage.file_offset, bytes, decoding_});
  }
  storage.swapped = array.layout.swapped;
  Input input{std::move(array), storage};
  const bool is_checked = own_writes != OwnWrites::anywhere;
  if (is_checked && !input.array.file_may_grow) file.watch();
  file.check_unchanged();
  if (is_checked && input.array.decode && file.has_changed()) warn_of_writer(operand.path);
  if (is_checked && !input.array.decode) {
    input.sample = sample_of(storage, input.array.layout.bytes(operand.path));
    input.warns_of_writer = input.array.file_may_grow && own_writes == OwnWrites::none;
  }
  file.spare_descriptor();
  inputs_.emplace(operand.path, std::move(input));
  return storage;
}

Storage OpenTensors::claim_scratch(Index bytes, const std::string& source) {
  const std::string& folder = decoding_.scratch;
  if (!scratch_) scratch_ = File::scratch(folder, "the --scratch file of decoded inputs");
  // Check before reserving: a small sparse file can describe a matrix that would fill any disk.
  if (const Index free = scratch_->free_space(); bytes > free) {
    fail_setup(source, " decodes to ", format_bytes(bytes), ", but ", folder, " has ",
               format_bytes(free), " free.\n  Free some space there, give another --scratch, or ",
               "save the array as a .npy file, which is read in place.");
  }
  scratch_->reserve(scratch_bytes_ + bytes);
  return Storage::in(*scratch_,
                     std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, 64)));
}

Storage OpenTensors::open_output(const Tensor& result, bool in_place) {
  if (in_place) {
    const File& file = rewritten_.emplace(File::open(result.path, true));
    return Storage::in(file, read_npy_header(file).data_offset);
  }
  if (group_ == nullptr) group_ = &alone_.emplace();
  return outputs_.emplace_back(*group_, result.path, result.dtype, result.shape).storage();
}

// Samples also show a writer that leaves the modification time as it is, as a memory map may.
void OpenTensors::finish_reading() {
  for (auto& [path, input] : inputs_) {
    const std::optional<size_t> sample = std::exchange(input.sample, std::nullopt);
    if (!sample) continue;
    const Index bytes = input.array.layout.bytes(path);
    if (sample_of(input.storage, bytes) != sample) input.storage.file->refuse_change();
    const bool is_all_sampled = bytes <= sampled_pieces * sampled_piece_bytes;
    if (input.warns_of_writer && !is_all_sampled && input.storage.file->has_changed())
      warn_of_writer(path);
  }
}

void OpenTensors::prepare() {
  finish_reading();
  for (const auto& [from, to, bytes] : file_copies_) {
    std::array<std::byte, decoding_bytes> piece;
    for (Index done = 0; done < bytes; done += decoding_bytes) {
      const Index length = std::min(decoding_bytes, bytes - done);
      from.file->read(piece.data(), length, from.file_offset + done);
      to.file->write(piece.data(), length, to.file_offset + done);
    }
  }
  for (SharedFile& output : outputs_) output.prepare();
  for (const auto& [open, copy] : copied_results_)
    copy_store(*open, copy, Direction::store, decoding_.should_stop);
}

void OpenTensors::commit() {
  if (rewritten_) rewritten_->flush();
  for (SharedFile& output : outputs_) output.commit();
}

Storage storage_of(const Tensor& tensor) {
  if (tensor.backing) return tensor.backing->file;
  // NOLINTNEXTLINE(*-const-cast): Storage serves results too, and nothing writes to an operand's.
  return {static_cast<std::byte*>(const_cast<void*>(tensor.data)), location_of(tensor)};
}

Index chunk_bytes_of(const Store& store) {
  return store.chunks.empty() ? 0 : checked_volume(store.chunks, size_of(store.dtype), "a chunk");
}

Index bytes_of_stores(std::span<const Tensor> operands, std::span<const Tensor> results) {
  Index bytes = 0;
  for (const auto& tensors : {operands, results}) {
    for (const Tensor& tensor : tensors) {
      const Tensor& data = data_of(tensor);
      if (store_of(data) != nullptr) bytes = std::min(bytes + byte_span(data).high, size_limit);
    }
  }
  return bytes;
}

Tensor input_file(const std::string& path) {
  const FoundArray found = describe_file(path);
  if (found.sparse) return sparse_file(path, *found.sparse);
  const ArrayLayout& layout = found.layout;
  return {nullptr, layout.dtype, layout.shape, layout.strides(), Place::file, 0, path};
}

std::optional<std::vector<Tensor>> fit_text_operands(const Subscripts& subscripts,
                                                     const std::vector<Tensor>& operands) {
  std::optional<std::vector<Tensor>> fitted;
  for (size_t i = 0; i < operands.size() && i < subscripts.inputs.size(); ++i) {
    const Tensor& operand = operands[i];
    const Subscripts::Term& term = subscripts.inputs[i];
    if (operand.place != Place::file || operand.path.empty() || term.size() > 2 ||
        term.size() == operand.shape.size() || std::ranges::count(term, Subscripts::ellipsis) > 0 ||
        without_ones(operand.shape).size() > std::min<size_t>(term.size(), 1)) {
      continue;
    }
    const std::optional<Shape> table = describe_file(operand.path).text_shape;
    if (!table || without_ones(*table) != without_ones(operand.shape)) continue;
    Shape shape = term.size() == 2 ? *table : without_ones(*table);
    shape.resize(term.size(), 1);
    if (!fitted) fitted = operands;
    (*fitted)[i].strides = c_order_strides(shape);
    (*fitted)[i].shape = std::move(shape);
  }
  return fitted;
}

Network read_network(const std::string& path) { return parse_network(read_as_utf8(path), path); }

}  // namespace einfold
