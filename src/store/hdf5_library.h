// The HDF5 library, of release 1.10 or later, loaded when the first such file is named. Its few
// functions are declared here, so that a build needs no header and runs with any of those releases.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "einfold/error.hpp"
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
  static constexpr int most_dimensions = 32;

  // Values of the library's enumerations.
  static constexpr int group_kind = 2, dataset_kind = 5;
  static constexpr int integer_class = 0, float_class = 1, compound_class = 6, enum_class = 8,
                       complex_class = 11;
  static constexpr int allocate_early = 1, fill_never = 1;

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

  Symbol<int(Id, const char*, Id)> has_link{library, "H5Lexists", failure};
  Symbol<int(Id, const char*, Id)> has_object{library, "H5Oexists_by_name", failure};
  Symbol<Id(Id, const char*, Id)> open_object{library, "H5Oopen", failure};
  Symbol<int(Id)> kind_of{library, "H5Iget_type", failure};

  Symbol<Id(Id, const char*, Id)> open_dataset{library, "H5Dopen2", failure};
  Symbol<Id(Id)> type_of{library, "H5Dget_type", failure};
  Symbol<Id(Id)> space_of{library, "H5Dget_space", failure};
  Symbol<Id(Id)> properties_of{library, "H5Dget_create_plist", failure};
  Symbol<Size(Id)> offset_of{library, "H5Dget_offset", failure};
  Symbol<Size(Id)> stored_bytes{library, "H5Dget_storage_size", failure};
  Symbol<int(Id, Id, Id, Id, Id, void*)> read{library, "H5Dread", failure};
  Symbol<int(Id, int, Size*)> chunk{library, "H5Pget_chunk", failure};
  Symbol<int(Id)> filters{library, "H5Pget_nfilters", failure};
  Symbol<int(Id, unsigned, unsigned*, size_t*, unsigned*, size_t, char*, unsigned*)> filter{
      library, "H5Pget_filter2", failure};
  Symbol<int(int)> has_filter{library, "H5Zfilter_avail", failure};

  Symbol<int(Id, const char*, const char*, Id)> has_attribute{library, "H5Aexists_by_name",
                                                              failure};
  Symbol<Id(Id, const char*, Id)> open_attribute{library, "H5Aopen", failure};
  Symbol<Id(Id)> attribute_space{library, "H5Aget_space", failure};
  Symbol<int(Id, Id, void*)> read_attribute{library, "H5Aread", failure};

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

  // Only results need these.
  Symbol<Id(Id, Id, Id, Id, Id)> make_dataset{library, "H5Dcreate_anon", failure};
  Symbol<int(Id, Id, const char*, Id, Id)> link{library, "H5Olink", failure};
  Symbol<int(Id, const char*, Id)> delete_link{library, "H5Ldelete", failure};
  Symbol<int(Id)> add_link_count{library, "H5Oincr_refcount", failure};
  Symbol<int(Id)> drop_link_count{library, "H5Odecr_refcount", failure};
  Symbol<int(void*, Id, const char*, int, Id)> make_reference{library, "H5Rcreate", failure};
  Symbol<Id(Id, Id, int, const void*)> follow_reference{library, "H5Rdereference2", failure};
  Symbol<Id(Id)> make_properties{library, "H5Pcreate", failure};
  Symbol<int(Id, int)> set_allocation_time{library, "H5Pset_alloc_time", failure};
  Symbol<int(Id, int)> set_fill_time{library, "H5Pset_fill_time", failure};
  Symbol<int(Id, unsigned)> set_makes_groups{library, "H5Pset_create_intermediate_group", failure};
  Symbol<Id(int, size_t)> make_type{library, "H5Tcreate", failure};
  Symbol<Id(Id)> copy_type{library, "H5Tcopy", failure};
  Symbol<Id(Id)> make_enum{library, "H5Tenum_create", failure};
  Symbol<int(Id, const char*, const void*)> add_enum_member{library, "H5Tenum_insert", failure};
  Symbol<int(Id, const char*, size_t, Id)> add_member{library, "H5Tinsert", failure};
  Symbol<int(Id, size_t, size_t, size_t, size_t, size_t)> set_fields{library, "H5Tset_fields",
                                                                     failure};
  Symbol<int(Id, size_t)> set_size{library, "H5Tset_size", failure};
  Symbol<int(Id, size_t)> set_exponent_bias{library, "H5Tset_ebias", failure};
};

// The library that is found first. Errors name `source`.
const Hdf5Library& usual_hdf5(const std::string& source);

// The latest release that is installed. A file may need it.
const Hdf5Library& latest_hdf5(const std::string& source);

// What the usual library cannot make sense of is tried again with the latest.
template <class Use>
auto with_hdf5(const std::string& source, const Use& use) {
  const Hdf5Library& usual = usual_hdf5(source);
  try {
    return use(usual);
  } catch (const Error& error) {
    if (error.status() != EINFOLD_ERROR_VALUE) throw;
    const Hdf5Library& latest = latest_hdf5(source);
    if (latest.library == usual.library) throw;
    return use(latest);
  }
}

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

  // The file is closed when the session ends. A process that adds a result to it holds its lock for
  // a moment, which the default patience outlasts.
  enum class Mode : std::uint8_t { read, write };
  Id open(const std::string& path, Mode mode,
          std::chrono::seconds patience = std::chrono::seconds(2));

  // The path of the file that holds an object, which a link may have led to.
  std::string file_of(Id object) const;

  // What the header's macro of that name stands for. A file must have been opened before.
  Id constant(const std::string& name) const;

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
  std::string reason() const;  // of the latest failure

  std::string source_;
  const Hdf5Library& library_;
  std::unique_lock<std::recursive_mutex> lock_;
  std::vector<Id> owned_;
  const char* verb_ = "read";
  void* printer_ = nullptr;
  void* printer_data_ = nullptr;
};

}  // namespace einfold
