// The members of a .npz archive, which is a zip file of .npy files.
#pragma once

#include <optional>

#include "store/array.h"

namespace einfold {

// Without a name, the archive must have one array, or be a sparse one.
FoundArray find_npz_member(const File& file, const std::optional<std::string>& name);

}  // namespace einfold
