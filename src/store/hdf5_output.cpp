#include "store/hdf5_output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/errors.h"
#include "store/hdf5_library.h"

namespace einfold {
namespace {

using Id = Hdf5Library::Id;

// A finished result is worth a long wait for a reader that has opened the file meanwhile.
constexpr std::chrono::seconds final_patience{60};

// Room for the dataset's header and its link.
constexpr Index metadata_bytes = 64 * KiB;

// As h5py has them. HDF5 has no constants for bool, complex numbers and 16-bit floats before 2.0.
Id type_for(Hdf5Session& h5, DType dtype) {
  const Index size = size_of(dtype);
  if (dtype == DType::boolean) {
    const Id type = h5.own(h5->make_enum(type_for(h5, DType::int8)));
    for (const std::int8_t value : {0, 1}) {
      h5.check(h5->add_enum_member(type, value == 0 ? "FALSE" : "TRUE", &value));
    }
    return type;
  }
  if (kind_of(dtype) == Kind::complex) {
    const Id type = h5.own(h5->make_type(Hdf5Library::compound_class, size));
    const Id part = type_for(h5, size == 8 ? DType::float32 : DType::float64);
    h5.check(h5->add_member(type, "r", 0, part));
    h5.check(h5->add_member(type, "i", size / 2, part));
    return type;
  }
  if (kind_of(dtype) != Kind::real) {
    const bool is_signed = kind_of(dtype) == Kind::signed_integer;
    return h5.constant(concat("H5T_NATIVE_", is_signed ? "INT" : "UINT", 8 * size));
  }
  const Id wide = h5.constant(size == 8 ? "H5T_NATIVE_DOUBLE" : "H5T_NATIVE_FLOAT");
  if (size > 2) return wide;
  const Id type = h5.own(h5->copy_type(wide));
  const size_t exponent_bits = dtype == DType::float16 ? 5 : 8;
  const size_t mantissa_bits = 15 - exponent_bits;
  h5.check(h5->set_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits));
  h5.check(h5->set_size(type, 2));
  h5.check(h5->set_exponent_bias(type, (size_t{1} << (exponent_bits - 1)) - 1));
  return type;
}

// Whether the name is in use. Throws unless a dataset can be given it, at the loss of no group.
bool is_taken(Hdf5Session& h5, Id file, const std::string& name) {
  for (size_t end = name.find('/', 1);; end = name.find('/', end + 1)) {
    const std::string part = name.substr(0, end);
    if (h5.check(h5->has_link(file, part.c_str(), Hdf5Library::defaults)) == 0) return false;
    // A link may lead nowhere.
    const bool exists = h5->has_object(file, part.c_str(), Hdf5Library::defaults) > 0;
    const Id object =
        exists ? h5.own(h5->open_object(file, part.c_str(), Hdf5Library::defaults)) : -1;
    const bool is_group = exists && h5->kind_of(object) == Hdf5Library::group_kind;
    if (end == std::string::npos && !is_group) return true;
    if (end == std::string::npos || !is_group || h5.file_of(object) != h5.file_of(file)) {
      fail_value("cannot write ", h5.source(), ": ", part, " is ",
                 end == std::string::npos ? "a group" : "no group of that file",
                 ". Give the result another name.");
    }
  }
}

}  // namespace

std::string normal_hdf5_name(std::string_view name) {
  std::string normal;
  for (const std::filesystem::path& part : std::filesystem::path(name).relative_path()) {
    if (!part.empty() && part != ".") normal += "/" + part.string();
  }
  return normal;
}

Hdf5Output::Hdf5Output(const std::string& path, const std::string& name, DType dtype,
                       const std::vector<Index>& shape)
    : name_(normal_hdf5_name(name)), shown_(concat(path, ":", name)), file_(open_or_create(path)) {
  try {
    if (count_of(shape) > Hdf5Library::most_dimensions) {
      fail_value("cannot write ", shown_, ": it has ", shape.size(),
                 " dimensions, and HDF5 allows ", Hdf5Library::most_dimensions,
                 ". Write a .npy file.");
    }
    with_hdf5(path, [&](const Hdf5Library& library) { allocate(library, dtype, shape); });
  } catch (...) {
    abandon();
    throw;
  }
}

File Hdf5Output::open_or_create(const std::string& path) {
  const std::string absolute = std::filesystem::absolute(path);
  File made(open(absolute.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666), absolute);
  is_new_file_ = made.descriptor() >= 0;
  if (is_new_file_) return made;  // the library sets up an empty file when it opens it
  if (errno != EEXIST) fail_value("cannot write ", shown_, ": ", system_reason(), ".");
  return File::open(absolute, true);
}

void Hdf5Output::allocate(const Hdf5Library& library, DType dtype,
                          const std::vector<Index>& shape) {
  const Index bytes = checked_volume(shape, size_of(dtype), shown_);
  Hdf5Session h5(library, shown_);
  const Id file = h5.open(file_.name(), Hdf5Session::Mode::write);
  is_taken(h5, file, name_);

  // First, since a file that the library has failed to extend is one that it will not open again.
  const Index earlier_size = file_.size();
  try {
    file_.reserve(earlier_size + bytes + metadata_bytes);
  } catch (const Error&) {
    std::ignore = ftruncate(file_.descriptor(), earlier_size);
    throw;
  }

  const std::vector<Hdf5Library::Size> extents(shape.begin(), shape.end());
  const Id space = h5.own(h5->make_space(count_of(extents), extents.data(), nullptr));
  const Id properties = h5.own(h5->make_properties(h5.constant("H5P_CLS_DATASET_CREATE_ID")));
  h5.check(h5->set_allocation_time(properties, Hdf5Library::allocate_early));
  h5.check(h5->set_fill_time(properties, Hdf5Library::fill_never));
  const Id dataset =
      h5.own(h5->make_dataset(file, type_for(h5, dtype), space, properties, Hdf5Library::defaults));
  if (bytes > 0) data_offset_ = h5.check(static_cast<Index>(h5->offset_of(dataset)));
  h5.check(h5->make_reference(&reference_, dataset, ".", 0, -1));
  h5.check(h5->add_link_count(dataset));  // or else closing it would delete it
  library_ = &library;
  h5.check(h5->flush(file, 0));
}

bool Hdf5Output::is_still_at_its_path() const {
  struct stat held{};
  struct stat named{};
  return fstat(file_.descriptor(), &held) == 0 && stat(file_.name().c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

void Hdf5Output::commit() {
  file_.flush();
  if (!is_still_at_its_path()) {
    fail_setup("cannot write ", shown_, ": the file was removed or replaced during the call.");
  }
  {
    Hdf5Session h5(*library_, shown_);
    const Id file = h5.open(file_.name(), Hdf5Session::Mode::write, final_patience);
    const Id dataset = h5.own(h5->follow_reference(file, Hdf5Library::defaults, 0, &reference_));
    const Id properties = h5.own(h5->make_properties(h5.constant("H5P_CLS_LINK_CREATE_ID")));
    h5.check(h5->set_makes_groups(properties, 1));
    if (is_taken(h5, file, name_)) {
      h5.check(h5->delete_link(file, name_.c_str(), Hdf5Library::defaults));
    }
    h5.check(h5->link(dataset, file, name_.c_str(), properties, Hdf5Library::defaults));
    library_ = nullptr;
    is_new_file_ = false;
    h5.check(h5->drop_link_count(dataset));
    h5.check(h5->flush(file, 0));
  }
  file_.flush();
}

void Hdf5Output::abandon() noexcept {
  if ((library_ == nullptr && !is_new_file_) || !is_still_at_its_path()) return;
  try {
    if (library_ != nullptr) {
      Hdf5Session h5(*library_, shown_);
      const Id file = h5.open(file_.name(), Hdf5Session::Mode::write);
      h5->drop_link_count(
          h5.own(h5->follow_reference(file, Hdf5Library::defaults, 0, &reference_)));
      // Another result may have been given its name in the file meanwhile.
      const auto stop = [](Id, const char*, const void*, void*) { return 1; };
      is_new_file_ = is_new_file_ && h5->visit(file, 0, 0, stop, nullptr) == 0;
    }
    if (is_new_file_) unlink(file_.name().c_str());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only unused space is left
  }
}

}  // namespace einfold
