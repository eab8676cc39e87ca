// From a name such as "a.npy", "a.npz:x" or "a.h5:/g/x" to the array. The format is told by
// content.
#pragma once

#include <optional>
#include <string>

#include "store/array.h"

namespace einfold {

struct ArrayName {
  std::string file;
  std::optional<std::string> member{};
};

// A file whose own name has the colon comes first.
ArrayName split_array_name(const std::string& path);

// `expected` spares text its first pass: see find_text_matrix.
FoundArray find_array(const File& file, const std::optional<std::string>& member,
                      const ArrayLayout* expected = nullptr);

// Whether a result of the same layout can be written over the data of this file.
bool is_native_npy(const std::string& path);

// Results are .npy files or HDF5 datasets. Only the name of a dataset has a member.
ArrayName split_output_name(const std::string& path);

// Throws for a name that promises another format.
void check_output_name(const std::string& path);

// Whether a result under one name would replace that under the other.
bool same_output(const std::string& first, const std::string& second);

}  // namespace einfold
