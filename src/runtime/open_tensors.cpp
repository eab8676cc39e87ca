#include "runtime/open_tensors.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/request.h"
#include "expr/network.h"
#include "machine/discover.h"
#include "store/formats.h"
#include "store/npy.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

// Storage serves inputs and outputs alike, and the program never writes to an input's.
Storage in_memory(const Tensor& tensor) {
  // NOLINTNEXTLINE(*-const-cast)
  return {static_cast<std::byte*>(const_cast<void*>(tensor.data)), location_of(tensor)};
}

FoundArray describe_file(const std::string& path) {
  const ArrayName name = split_array_name(path);
  FoundArray found = find_array(File::open(name.file), name.member);
  return {.layout = std::move(found.layout), .text_shape = std::move(found.text_shape)};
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

BoundFiles::BoundFiles(const std::vector<Tensor>& operands, const Decoding& decoding) {
  bind_inputs(operands, decoding);
}

BoundFiles::BoundFiles(const std::vector<Tensor>& operands, const Tensor& out, const Tensor& result,
                       bool in_place, const Decoding& decoding) {
  // Decoding can take long, so an output that cannot be written is found first.
  const Storage output =
      out.place == Place::file ? open_output(out.path, result, in_place) : in_memory(out);
  bind_inputs(operands, decoding);
  storages_.push_back(output);
}

void BoundFiles::bind_inputs(const std::vector<Tensor>& operands, const Decoding& decoding) {
  for (const Tensor& operand : operands) {
    storages_.push_back(operand.place == Place::file ? open_input(operand, decoding)
                                                     : in_memory(operand));
  }
}

Storage BoundFiles::open_input(const Tensor& operand, const Decoding& decoding) {
  if (const auto seen = inputs_.find(operand.path); seen != inputs_.end()) {
    const Input& input = seen->second;
    if (!is_as_planned(input.array, operand)) refuse_changed(operand.path, input.array.layout);
    return input.storage;
  }
  const ArrayName name = split_array_name(operand.path);
  if (!files_.contains(name.file)) files_.emplace(name.file, File::open(name.file));
  const File& file = files_.at(name.file);
  const ArrayLayout expected{operand.dtype, operand.shape};
  FoundArray array = find_array(file, name.member, &expected);
  if (!is_as_planned(array, operand)) refuse_changed(operand.path, array.layout);
  if (array.verify) array.verify();
  Storage storage = array.decode ? decode(operand.path, array, decoding)
                                 : Storage{.file = &file, .file_offset = array.layout.data_offset};
  storage.swapped = array.layout.swapped;
  inputs_.emplace(operand.path, Input{std::move(array), storage});
  return storage;
}

Storage BoundFiles::decode(const std::string& path, const FoundArray& array,
                           const Decoding& decoding) {
  const std::string folder = decoding.scratch.empty() ? scratch_folder({}) : decoding.scratch;
  if (!decoded_) decoded_ = File::scratch(folder, "the --scratch file of decoded inputs");
  const DecodedFile target{*decoded_, decoded_bytes_, array.layout.bytes(path), decoding};
  // Asked first, since a small sparse file can describe a matrix whose claim would fill any disk.
  if (const Index free = decoded_->free_space(); target.bytes > free) {
    fail_setup(path, " decodes to ", format_bytes(target.bytes), ", but ", folder, " has ",
               format_bytes(free), " free.\n  Free some space there, give another --scratch, or ",
               "save the array as a .npy file, which is read in place.");
  }
  decoded_->reserve(target.offset + target.bytes);
  array.decode(target);
  decoded_bytes_ += round_up(target.bytes, 64);
  return {.file = &*decoded_, .file_offset = target.offset};
}

Storage BoundFiles::open_output(const std::string& path, const Tensor& result, bool in_place) {
  if (in_place) {
    const File& file = rewritten_.emplace(File::open(path, true));
    return {.file = &file, .file_offset = read_npy_header(file).data_offset};
  }
  pending_.emplace(path, result.dtype, result.shape);
  return {.file = &pending_->file(), .file_offset = pending_->data_offset()};
}

void BoundFiles::prepare() {
  if (pending_) pending_->prepare();
}

void BoundFiles::commit() {
  if (rewritten_) rewritten_->flush();
  if (pending_) pending_->commit();
}

Tensor input_file(const std::string& path) {
  const ArrayLayout layout = describe_file(path).layout;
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
