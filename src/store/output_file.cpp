#include "store/output_file.h"

#include "store/formats.h"
#include "store/npy.h"

namespace einfold {

OutputFile::OutputFile(const std::string& path, DType dtype, const std::vector<Index>& shape) {
  check_output_name(path);
  if (const ArrayName name = split_output_name(path); name.member) {
    data_offset_ = dataset_.emplace(name.file, *name.member, dtype, shape).data_offset();
    return;
  }
  npy_.emplace(path);
  const std::string header = format_npy_header(dtype, shape);
  data_offset_ = count_of(header);
  file().reserve(data_offset_ + checked_volume(shape, size_of(dtype), path));
  file().write(header.data(), data_offset_, 0);
}

}  // namespace einfold
