// A new contiguous dataset in an HDF5 file, whose elements are written at their offset in the file.
#pragma once

#include <vector>

#include "base/dtype.h"
#include "store/file.h"

namespace einfold {

struct Hdf5Library;

// No group links to the dataset until commit(), so readers see the file as it was. The library has
// the file open only for moments, so a killed process leaves a valid file, with unused space in it.
class Hdf5Output {
 public:
  // Claims the space, and makes the file if there is none.
  Hdf5Output(const std::string& path, const std::string& name, DType dtype,
             const std::vector<Index>& shape);
  Hdf5Output(const Hdf5Output&) = delete;
  Hdf5Output& operator=(const Hdf5Output&) = delete;
  ~Hdf5Output() { abandon(); }

  const File& file() const { return file_; }
  Index data_offset() const { return data_offset_; }

  // Replaces any dataset of that name.
  void commit();

 private:
  File open_or_create(const std::string& path);
  void allocate(const Hdf5Library& library, DType dtype, const std::vector<Index>& shape);
  bool is_still_at_its_path() const;
  void abandon() noexcept;

  std::string name_;   // from the root, with single slashes
  std::string shown_;  // for errors
  bool is_new_file_ = false;
  File file_;  // under its absolute path
  Index data_offset_ = 0;
  const Hdf5Library* library_ = nullptr;  // set while a dataset waits for its name
  std::uint64_t reference_ = 0;           // by which the library finds that dataset again
};

// "a//b/./c/" as "/a/b/c", which HDF5 takes for the same.
std::string normal_hdf5_name(std::string_view name);

}  // namespace einfold
