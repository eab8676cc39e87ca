#include "store/output_file.h"

#include "store/formats.h"
#include "store/npy.h"

namespace einfold {

OutputFile::OutputFile(const std::string& path, DType dtype, const std::vector<Index>& shape)
    : pending_((check_output_name(path), path)) {
  const std::string header = format_npy_header(dtype, shape);
  data_offset_ = count_of(header);
  file().reserve(data_offset_ + checked_volume(shape, size_of(dtype), path));
  file().write(header.data(), data_offset_, 0);
}

}  // namespace einfold
