// The HDF5 library, of release 1.10 or later, loaded when the first such file is named. Its few
// functions are declared here, so that a build needs no header and runs with any of those releases.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "store/symbol.h"

namespace einfold {

struct Hdf5Library {
  using Id = std::int64_t;
  using Size = std::uint64_t;
  using Visitor = int (*)(Id, const char*, const void*, void*);
  struct Complaint {
    Id kind, major, minor;
    unsigned line;
    const char *function, *file, *description;
  };

  static constexpr Id defaults = 0;

  void* library;
  std::string failure;
  unsigned release_number = 0;  // 110 for 1.10

  Symbol<int(unsigned*, unsigned*, unsigned*)> version{library, "H5get_libversion", failure};
  Symbol<int(Id)> close{library, "H5Idec_ref", failure};
  Symbol<int(void*)> release{library, "H5free_memory", failure};
  Symbol<int(Id, void**, void**)> get_printer{library, "H5Eget_auto2", failure};
  Symbol<int(Id, void*, void*)> set_printer{library, "H5Eset_auto2", failure};
  Symbol<int(Id, int, int (*)(unsigned, const Complaint*, void*), void*)> walk_complaints{
      library, "H5Ewalk2", failure};

  Symbol<Id(const char*, unsigned, Id)> open_file{library, "H5Fopen", failure};
  Symbol<int(Id, int)> flush{library, "H5Fflush", failure};
  Symbol<std::int64_t(Id, char*, size_t)> file_name{library, "H5Fget_name", failure};
  Symbol<int(Id, int, int, Visitor, void*)> visit{
      library,
      library != nullptr&& dlsym(library, "H5Lvisit2") != nullptr ? "H5Lvisit2" : "H5Lvisit",
      failure};

  Symbol<Id(Id, const char*, Id)> open_dataset{library, "H5Dopen2", failure};
  Symbol<Id(Id)> type_of{library, "H5Dget_type", failure};
  Symbol<Id(Id)> space_of{library, "H5Dget_space", failure};
  Symbol<Id(Id)> properties_of{library, "H5Dget_create_plist", failure};
  Symbol<Size(Id)> offset_of{library, "H5Dget_offset", failure};
  Symbol<Size(Id)> stored_bytes{library, "H5Dget_storage_size", failure};
  Symbol<int(Id, Id, Id, Id, Id, void*)> read{library, "H5Dread", failure};
  Symbol<int(Id, int, Size*)> chunk{library, "H5Pget_chunk", failure};
  Symbol<int(Id)> filters{library, "H5Pget_nfilters", failure};

  Symbol<Id(int, const Size*, const Size*)> make_space{library, "H5Screate_simple", failure};
  Symbol<int(Id, Size*, Size*)> extents{library, "H5Sget_simple_extent_dims", failure};
  Symbol<std::int64_t(Id)> elements{library, "H5Sget_simple_extent_npoints", failure};
  Symbol<int(Id, int, const Size*, const Size*, const Size*, const Size*)> select{
      library, "H5Sselect_hyperslab", failure};

  Symbol<int(Id)> type_class{library, "H5Tget_class", failure};
  Symbol<size_t(Id)> type_size{library, "H5Tget_size", failure};
  Symbol<size_t(Id)> precision{library, "H5Tget_precision", failure};
  Symbol<int(Id)> byte_order{library, "H5Tget_order", failure};
  Symbol<int(Id)> is_signed{library, "H5Tget_sign", failure};
  Symbol<size_t(Id)> exponent_bias{library, "H5Tget_ebias", failure};
  Symbol<Id(Id)> base_type{library, "H5Tget_super", failure};
  Symbol<int(Id)> members{library, "H5Tget_nmembers", failure};
  Symbol<Id(Id, unsigned)> member_type{library, "H5Tget_member_type", failure};
  Symbol<size_t(Id, unsigned)> member_offset{library, "H5Tget_member_offset", failure};
  Symbol<char*(Id, unsigned)> member_name{library, "H5Tget_member_name", failure};
};

// The library that is found first. Errors name `source`.
const Hdf5Library& usual_hdf5(const std::string& source);

// The latest release that is installed. A file may need it.
const Hdf5Library& latest_hdf5(const std::string& source);

// Use of a library, by one thread at a time and without its printing. Errors name `source`.
class Hdf5Session {
 public:
  using Id = Hdf5Library::Id;

  Hdf5Session(const Hdf5Library& library, std::string source);
  Hdf5Session(const Hdf5Session&) = delete;
  Hdf5Session& operator=(const Hdf5Session&) = delete;
  ~Hdf5Session();

  const Hdf5Library* operator->() const { return &library_; }
  const Hdf5Library& library() const { return library_; }
  const std::string& source() const { return source_; }

  // Throws with the library's reason for a negative result.
  Id check(Id result) const;

  // Whether the last call failed with these words among its reasons.
  bool failed_with(std::initializer_list<std::string_view> phrases) const;

  // Also closes it when the session ends.
  Id own(Id id) { return owned_.emplace_back(check(id)); }

  // For work that may wait for another thread, as a poll does for Python's lock.
  template <class Action>
  void unlocked(const Action& action) {
    lock_.unlock();
    action();
    lock_.lock();
  }

 private:
  std::vector<std::string> reasons() const;  // the innermost first

  std::string source_;
  const Hdf5Library& library_;
  std::unique_lock<std::recursive_mutex> lock_;
  std::vector<Id> owned_;
  void* printer_ = nullptr;
  void* printer_data_ = nullptr;
};

}  // namespace einfold
