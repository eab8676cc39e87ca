// Attributes by which MATLAB, Octave and netCDF make a dataset mean something else than it stores.
#pragma once

#include "store/hdf5_library.h"

namespace einfold {

// The warnings about a dataset with these extents, which has this name in the file at `path`.
// Throws if the dataset holds no elements of the array that it stands for.
std::vector<std::string> doubts_about(Hdf5Session& h5, Hdf5Library::Id dataset,
                                      const std::string& path, const std::string& name,
                                      const std::vector<Hdf5Library::Size>& extents);

}  // namespace einfold
