#include "api/bound_files.h"

#include "api/request.h"
#include "base/errors.h"
#include "expr/network.h"
#include "store/npy.h"

namespace einfold {
namespace {

// Storage serves inputs and outputs alike, and the program never writes to an input's.
Storage in_memory(const Tensor& tensor) {
  // NOLINTNEXTLINE(*-const-cast)
  return {static_cast<std::byte*>(const_cast<void*>(tensor.data)), location_of(tensor)};
}

}  // namespace

BoundFiles::BoundFiles(const std::vector<Tensor>& operands, const Tensor& out, const Tensor& result,
                       bool in_place) {
  for (const Tensor& operand : operands) {
    storages_.push_back(operand.place == Place::file ? open_input(operand) : in_memory(operand));
  }
  storages_.push_back(out.place == Place::file ? open_output(out.path, result, in_place)
                                               : in_memory(out));
}

Storage BoundFiles::open_input(const Tensor& operand) {
  auto found = inputs_.find(operand.path);
  if (found == inputs_.end()) found = inputs_.emplace(operand.path, File::open(operand.path)).first;
  const NpyHeader header = read_npy_header(found->second);
  if (header.dtype != operand.dtype || header.shape != operand.shape ||
      header.strides() != strides_of(operand)) {
    fail_value(operand.path, " has changed since it was planned for: it now holds ",
               name_of(header.dtype), " of shape ", format_shape(header.shape), ". Plan again.");
  }
  return {.file = &found->second, .file_offset = header.data_offset, .swapped = header.swapped};
}

Storage BoundFiles::open_output(const std::string& path, const Tensor& result, bool in_place) {
  if (in_place) {
    const File& file = rewritten_.emplace(File::open(path, true));
    return {.file = &file, .file_offset = read_npy_header(file).data_offset};
  }
  const std::string header = format_npy_header(result.dtype, result.shape);
  const File& file = pending_.emplace(path).file();
  file.reserve(count_of(header) + byte_span(result).high);
  file.write(header.data(), count_of(header), 0);
  return {.file = &file, .file_offset = count_of(header)};
}

void BoundFiles::commit() {
  if (rewritten_) rewritten_->flush();
  if (pending_) pending_->commit();
}

Tensor input_file(const std::string& path) {
  const NpyHeader header = read_npy_header(File::open(path));
  return {nullptr, header.dtype, header.shape, header.strides(), Place::file, 0, path};
}

Network read_network(const std::string& path) { return parse_network(read_text_file(path), path); }

}  // namespace einfold
