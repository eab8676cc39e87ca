// The datasets of an HDF5 file. The library finds a contiguous one, which is then read in place.
#pragma once

#include <optional>

#include "store/array.h"

namespace einfold {

// Without a name, the file must have one dataset.
FoundArray find_hdf5_dataset(const File& file, const std::optional<std::string>& name);

}  // namespace einfold
