// The header of NumPy's .npy format, versions 1 to 3.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "store/file.h"

namespace einfold {

struct NpyHeader {
  DType dtype = DType::float64;
  std::vector<Index> shape{};
  bool fortran_order = false;
  bool swapped = false;  // its byte order is not this machine's
  Index data_offset = 0;

  std::vector<Index> strides() const;
};

// Also checks that the file holds all the data that its header promises.
NpyHeader read_npy_header(const File& file);

// The dictionary inside a header. Errors name `source`.
NpyHeader parse_npy_dictionary(std::string_view text, std::string_view source);

// All that precedes the data of an array in C order.
std::string format_npy_header(DType dtype, const std::vector<Index>& shape);

}  // namespace einfold
