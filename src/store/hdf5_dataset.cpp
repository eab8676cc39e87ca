#include "store/hdf5_dataset.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/errors.h"
#include "store/choices.h"
#include "store/hdf5_conventions.h"
#include "store/hdf5_library.h"

namespace einfold {
namespace {

using Hid = Hdf5Library::Id;
using Extents = std::vector<Hdf5Library::Size>;

constexpr Hid default_list = Hdf5Library::defaults;

// The library keeps a few KiB for each chunk of a read.
constexpr Index chunks_per_block = 64;
constexpr Index largest_block_bytes = 8 * MiB;

// A compressed chunk is in memory packed, unpacked, and as our block.
constexpr Index copies_of_a_chunk = 3;
constexpr Index uncounted_chunk_bytes = MiB;

struct ElementType {
  DType dtype;
  bool swapped;
  bool operator==(const ElementType&) const = default;
};

std::string member_names(Hdf5Session& h5, Hid type) {
  if (h5->members(type) != 2) return "";
  std::vector<std::string> names;
  for (const unsigned member : {0, 1}) {
    char* name = h5->member_name(type, member);
    names.push_back(name == nullptr ? "" : lowercase(name));
    h5->release(name);
  }
  return join(names, ",");
}

std::optional<ElementType> real_type(Hdf5Session& h5, Hid type) {
  const int kind = h5->type_class(type);
  if (kind != Hdf5Library::integer_class && kind != Hdf5Library::float_class) return std::nullopt;
  const auto size = static_cast<Index>(h5->type_size(type));
  const int order = h5->byte_order(type);  // 0 is little-endian, and 1 big
  if (h5->precision(type) != 8 * h5->type_size(type) || order > 1) return std::nullopt;
  const bool swapped = order != (std::endian::native == std::endian::little ? 0 : 1);
  Kind wanted = Kind::real;
  if (kind == Hdf5Library::integer_class)
    wanted = h5->is_signed(type) == 1 ? Kind::signed_integer : Kind::unsigned_integer;
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (kind_of(dtype) != wanted || size_of(dtype) != size) continue;
    const size_t short_bias = dtype == DType::float16 ? 15 : 127;
    if (kind == Hdf5Library::integer_class ||
        h5->exponent_bias(type) == (size == 8 ? 1023 : short_bias)) {
      return ElementType{dtype, swapped};
    }
  }
  return std::nullopt;
}

// Before HDF5 2.0, complex numbers and booleans are conventions.
std::optional<ElementType> element_type(Hdf5Session& h5, Hid type) {
  const int kind = h5->type_class(type);
  const size_t size = h5->type_size(type);
  if (kind == Hdf5Library::enum_class && size == 1 && member_names(h5, type) == "false,true") {
    return ElementType{DType::boolean, false};
  }
  std::optional<ElementType> part;
  if (kind == Hdf5Library::complex_class) {
    part = real_type(h5, h5.own(h5->base_type(type)));
  } else if (kind == Hdf5Library::compound_class) {
    const std::string names = member_names(h5, type);
    if (names != "r,i" && names != "re,im" && names != "real,imag") return std::nullopt;
    part = real_type(h5, h5.own(h5->member_type(type, 0)));
    if (part != real_type(h5, h5.own(h5->member_type(type, 1)))) return std::nullopt;
    if (h5->member_offset(type, 0) != 0 || h5->member_offset(type, 1) != size / 2)
      return std::nullopt;
  } else {
    return real_type(h5, type);
  }
  if (part && part->dtype == DType::float32 && size == 8)
    return {{DType::complex64, part->swapped}};
  if (part && part->dtype == DType::float64 && size == 16)
    return {{DType::complex128, part->swapped}};
  return std::nullopt;
}

// An object that is there, but that the library cannot open, may be a dataset of a later release.
bool may_be_dataset(const Hdf5Session& h5, Hid file, const char* name) {
  if (h5->has_object(file, name, default_list) <= 0) return false;
  const Hid object = h5->open_object(file, name, default_list);
  if (object < 0) return true;
  const int kind = h5->kind_of(object);
  h5->close(object);
  return kind == Hdf5Library::dataset_kind;
}

Choices list_datasets(Hdf5Session& h5, Hid file) {
  struct Listing {
    Hdf5Session& h5;
    Choices choices{};
  } listing{h5};
  const auto note = [](Hid root, const char* name, const void*, void* data) {
    auto& [session, choices] = *static_cast<Listing*>(data);
    if (may_be_dataset(session, root, name)) choices.add(concat("/", name));
    return 0;
  };
  h5.check(h5->visit(file, 0, 0, note, &listing));
  return listing.choices;
}

class Dataset {
 public:
  Dataset(const Hdf5Library& library, const std::string& path,
          const std::optional<std::string>& name)
      : h5_(library, name ? concat(path, ":", *name) : path) {
    const Hid file = h5_.open(path, Hdf5Session::Mode::read);
    h5_->flush(file, 0);  // this process may have it open for writing, through the same library
    name_ = name.value_or("");
    if (!name || !may_be_dataset(h5_, file, name->c_str())) {
      const Choices choices = list_datasets(h5_, file);
      if (name || choices.count() != 1) choices.refuse(path, name, "dataset");
      name_ = choices.first();
    }
    id_ = h5_.own(h5_->open_dataset(file, name_.c_str(), default_list));
    type_ = h5_.own(h5_->type_of(id_));
    element_bytes_ = static_cast<Index>(h5_->type_size(type_));
    space_ = h5_.own(h5_->space_of(id_));
    extents_.resize(h5_.check(h5_->extents(space_, extents_.data(), nullptr)));
    if (extents_.empty() && h5_->elements(space_) == 0) fail_value(h5_.source(), " holds no data.");
  }

  ArrayLayout layout() {
    const std::optional<ElementType> type = element_type(h5_, type_);
    if (!type) {
      fail_type(h5_.source(), " has an element type that is not supported. Save it as bool, ",
                "integers, or real or complex floats of at most double precision.");
    }
    return {type->dtype, {extents_.begin(), extents_.end()}, false, type->swapped};
  }

  std::vector<std::string> doubts(const std::string& path) {
    return doubts_about(h5_, id_, path, name_, extents_);
  }

  // A link may have led to another file, and a dataset that was never written has no storage.
  std::optional<Index> offset_in(const File& file, Index bytes) {
    const auto offset = static_cast<Index>(h5_->offset_of(id_));
    const bool is_here = offset > 0 && offset <= file.size() - bytes &&
                         std::cmp_equal(h5_->stored_bytes(id_), bytes) &&
                         same_file(h5_.file_of(id_), file.name());
    return is_here ? std::optional(offset) : std::nullopt;
  }

  void decode(const DecodedFile& target) {
    if (target.bytes == 0) return;
    const Extents block = block_extents(target.decoding.host_budget);
    std::vector<char> buffer(bytes_of(block));
    Extents start(block.size());
    for (bool more = true; more; more = advance(start, block, extents_)) {
      Extents count = block;
      for (size_t i = 0; i < count.size(); ++i)
        count[i] = std::min(block[i], extents_[i] - start[i]);
      read_block(buffer, start, count);
      h5_.unlocked([&] { write_block(buffer.data(), start, count, target); });
    }
  }

 private:
  Index bytes_of(const Extents& extents) const {
    return checked_volume(std::vector<Index>(extents.begin(), extents.end()), element_bytes_,
                          h5_.source());
  }

  // The next position in C order. False after the last.
  static bool advance(Extents& position, const Extents& step, const Extents& end) {
    for (int axis = count_of(position) - 1; axis >= 0; --axis) {
      position[axis] += step[axis];
      if (position[axis] < end[axis]) return true;
      position[axis] = 0;
    }
    return false;
  }

  // Whole chunks, so that each is unpacked once, and rows that are as long as the memory allows.
  Extents block_extents(Index budget) {
    const Hid properties = h5_.own(h5_->properties_of(id_));
    Extents chunk(extents_.size(), 1);
    const bool is_chunked =
        !chunk.empty() && h5_->chunk(properties, count_of(chunk), chunk.data()) > 0;
    const Index chunk_bytes = bytes_of(chunk);
    Index room = std::clamp(budget / 2, decoding_bytes, largest_block_bytes);
    Extents block(extents_.size(), 1);
    if (is_chunked && (chunk_bytes <= room || h5_->filters(properties) > 0)) {
      check_chunk_fits(chunk_bytes, budget);
      block = chunk;
      room = std::min(room, std::min(chunk_bytes, room) * chunks_per_block);
    }
    for (int axis = count_of(block) - 1; axis >= 0; --axis) {
      const Index factor = std::max<Index>(1, room / std::max<Index>(1, bytes_of(block)));
      block[axis] = std::clamp<Hdf5Library::Size>(block[axis] * factor, 1, extents_[axis]);
    }
    return block;
  }

  void check_chunk_fits(Index chunk_bytes, Index budget) const {
    const Index needed = copies_of_a_chunk * chunk_bytes;
    if (chunk_bytes <= uncounted_chunk_bytes || needed <= budget) return;
    throw BudgetError(
        concat(h5_.source(), " has compressed chunks of ", format_bytes(chunk_bytes),
               ", which take ", format_bytes(needed), " to unpack, but --host-memory is ",
               format_bytes(budget), ".\n  Raise it, or save the dataset with smaller chunks."),
        needed, budget);
  }

  void read_block(std::vector<char>& buffer, const Extents& start, const Extents& count) const {
    Hdf5Session call(h5_.library(), h5_.source());
    const Hid memory = call.own(h5_->make_space(count_of(count), count.data(), nullptr));
    if (!count.empty())
      call.check(h5_->select(space_, 0, start.data(), nullptr, count.data(), nullptr));
    std::ranges::fill(buffer, 0);  // chunks that were never written may be left alone
    try {
      call.check(h5_->read(id_, type_, memory, space_, default_list, buffer.data()));
    } catch (const Error&) {
      check_filters(call);
      throw;
    }
  }

  void check_filters(Hdf5Session& call) const {
    const Hid properties = call.own(h5_->properties_of(id_));
    for (int i = 0; i < h5_->filters(properties); ++i) {
      std::array<char, 64> name{};
      const int number =
          h5_->filter(properties, i, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr);
      if (h5_->has_filter(number) > 0) continue;
      fail_setup("cannot read ", h5_.source(), ": its filter ", number, " '", name.data(),
                 "' is not registered.\n  Put that filter's folder in HDF5_PLUGIN_PATH, or save ",
                 "the dataset with gzip or no compression.");
    }
  }

  void write_block(const char* source, const Extents& start, const Extents& count,
                   const DecodedFile& target) const {
    const std::vector<Index> strides =
        c_order_strides(std::vector<Index>(extents_.begin(), extents_.end()));
    // The last axes that are whole, and one more, make one run.
    int outer = std::max(count_of(count) - 1, 0);
    while (outer > 0 && count[outer] == extents_[outer]) --outer;
    const Index run = bytes_of({count.begin() + outer, count.end()});
    const Extents ones(outer, 1);
    Extents position(outer);
    for (bool more = true; more; more = advance(position, ones, count)) {
      Index at = 0;
      for (int axis = 0; axis < count_of(start); ++axis) {
        at += static_cast<Index>(start[axis] + (axis < outer ? position[axis] : 0)) * strides[axis];
      }
      target.write(source, run, at * element_bytes_);
      source += run;
    }
  }

  Hdf5Session h5_;
  std::string name_;
  Hid id_ = -1;
  Hid type_ = -1;
  Hid space_ = -1;
  Index element_bytes_ = 0;
  Extents extents_ = Extents(Hdf5Library::most_dimensions);
};

FoundArray find_with(const Hdf5Library& library, const File& file,
                     const std::optional<std::string>& name) {
  Dataset dataset(library, file.name(), name);
  FoundArray found{
      .layout = dataset.layout(), .doubts = dataset.doubts(file.name()), .file_may_grow = true};
  if (const auto offset = dataset.offset_in(file, found.layout.bytes(file.name()))) {
    found.layout.data_offset = *offset;
    return found;
  }
  found.decode = [&library, &file, name, layout = found.layout](const DecodedFile& target) {
    Dataset again(library, file.name(), name);
    const ArrayLayout now = again.layout();
    if (now.dtype != layout.dtype || now.shape != layout.shape) refuse_changed(file.name(), now);
    again.decode(target);
  };
  return found;
}

}  // namespace

FoundArray find_hdf5_dataset(const File& file, const std::optional<std::string>& name) {
  return with_hdf5(file.name(),
                   [&](const Hdf5Library& library) { return find_with(library, file, name); });
}

}  // namespace einfold
