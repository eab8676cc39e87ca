#include "store/sparse/sparse_npz.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <numeric>

#include "base/scalars.h"
#include "base/scan.h"
#include "expr/expression.h"
#include "store/npy.h"
#include "store/sparse/source.h"

namespace einfold {
namespace {

constexpr Index column_buffer_bytes = 16 * KiB;

ArrayLayout layout_of_member(const NpzMember& member) {
  ArrayLayout layout = find_npy(member.section, member.size).layout;
  if (member.section.packing == Packing::plain) layout.data_offset -= member.section.offset;
  return layout;
}

// The elements of a member in the order of its bytes, from the one numbered `first`.
class MemberReader {
 public:
  explicit MemberReader(const NpzMember& member, Index first = 0)
      : layout_(layout_of_member(member)), size_(size_of(layout_.dtype)), stream_(member.section) {
    stream_.read(layout_.data_offset);
    for (Index skipped = 0; skipped < first; ++skipped) next();
  }

  // In this machine's byte order, and valid until the next call.
  const char* next() {
    if (at_ == buffer_.size()) {
      buffer_ = stream_.read(column_buffer_bytes);
      at_ = 0;
    }
    if (at_ + size_ > buffer_.size())
      fail_value(stream_.section().name, " is truncated. Copy or write it again.");
    char* element = &buffer_[std::exchange(at_, at_ + size_)];
    const size_t part = size_of(real_type_of(layout_.dtype));
    for (size_t done = 0; layout_.swapped && done < size_; done += part)
      std::reverse(element + done, element + done + part);
    return element;
  }

  Index next_index() {
    return visit_dtype(layout_.dtype, [&]<class T>(T index) -> Index {
      if constexpr (std::is_integral_v<T>) {
        std::memcpy(&index, next(), sizeof index);
        return std::in_range<Index>(+index) ? static_cast<Index>(index) : INT64_MAX;
      } else {
        fail_type(stream_.section().name, " holds ", name_of(layout_.dtype),
                  ", but must hold integers.");
      }
    });
  }

  void finish() { stream_.finish(); }

 private:
  ArrayLayout layout_;
  size_t size_;
  ByteStream stream_;
  std::string buffer_;
  size_t at_ = 0;
};

class SparseArchive {
 public:
  SparseArchive(std::string name, NpzMembers members)
      : name_(std::move(name)), members_(std::move(members)), data_(layout("data")) {
    shape_ = integers("shape", max_dimensions);
    check_sparse_size({data_.dtype, shape_}, name_);
    if (has("fill_value")) {
      check_fill_value();
      format_ = has("coords") ? "coo" : "gcxs";
    } else {
      format_ = read_format();
    }
    size_t data_axes = format_ == "dia" ? 2 : 1;
    if (format_ == "bsr") data_axes = 3;
    require(data_.shape.size() == data_axes, "data");
    if (format_ == "bsr" || format_ == "dia" || format_ == "csc")
      require(shape_.size() == 2, "shape");
    if (format_ == "csr") require(shape_.size() == 1 || shape_.size() == 2, "shape");
  }

  SparseSource source() const {
    return {{data_.dtype, shape_, format_ == "csc"},
            data_.bytes(name_) / size_of(data_.dtype),
            name_,
            0,
            [archive = *this](const AddEntry& add) { archive.list(add); }};
  }

 private:
  bool has(std::string_view key) const { return members_.contains(key); }

  const NpzMember& member(std::string_view key) const {
    const auto found = members_.find(key);
    if (found != members_.end()) return found->second;
    fail_value(name_, " is a sparse array that lacks its member '", key, "'. Save it again.");
  }

  ArrayLayout layout(std::string_view key) const { return layout_of_member(member(key)); }

  void require(bool fits, std::string_view key) const {
    if (fits) return;
    fail_value(name_, " is a sparse array whose member '", key, "', of shape ",
               format_shape(layout(key).shape), ", does not suit the others. Save it again.");
  }

  void require_length(std::string_view key, Index length) const {
    require(layout(key).shape == Shape{length}, key);
  }

  Shape integers(std::string_view key, Index most) const {
    const Shape extents = layout(key).shape;
    require(extents.size() == 1 && extents[0] <= most, key);
    MemberReader reader(member(key));
    Shape numbers;
    while (std::ssize(numbers) < extents[0]) numbers.push_back(reader.next_index());
    reader.finish();
    return numbers;
  }

  // The member is one string of bytes or of UTF-32, after a header that ends its line.
  std::string read_format() const {
    std::string text = ByteStream(member("format").section).read(KiB);
    text.erase(0, text.rfind('\n') + 1);
    std::erase(text, '\0');
    for (const std::string_view known : {"coo", "csr", "csc", "bsr", "dia"}) {
      if (text == known) return text;
    }
    fail_value(name_, " has the sparse format ", excerpt(text),
               ", which einfold lacks. Save it as COO or CSR.");
  }

  void check_fill_value() const {
    const ArrayLayout fill = layout("fill_value");
    require(fill.shape.empty(), "fill_value");
    MemberReader reader(member("fill_value"));
    const bool is_zero = visit_dtype(fill.dtype, [&]<class T>(T value) {
      std::memcpy(&value, reader.next(), sizeof value);
      return cast_scalar<Bool>(value).byte == 0;
    });
    if (is_zero) return;
    fail_value(name_, " has a fill_value other than 0, but absent entries must be 0. ",
               "Subtract it first.");
  }

  void list(const AddEntry& add) const {
    MemberReader values(member("data"));
    if (format_ == "dia") {
      list_diagonals(values, add);
    } else if (format_ == "bsr") {
      list_blocks(values, add);
    } else if (format_ == "coo" || (format_ == "gcxs" && shape_.size() < 2)) {
      list_coordinates(values, add);
    } else {
      list_compressed(values, add);
    }
    values.finish();
  }

  void list_coordinates(MemberReader& values, const AddEntry& add) const {
    const Index count = data_.shape[0];
    const Index axes = count_of(shape_);
    std::deque<MemberReader> readers;  // one for each axis, or one for all
    if (has("coords")) {
      const ArrayLayout coords = layout("coords");
      require(axes == 0 || coords.shape == Shape{axes, count}, "coords");
      for (Index axis = 0; axis < (coords.fortran_order ? 1 : axes); ++axis)
        readers.emplace_back(member("coords"), axis * count);
    } else if (format_ == "coo") {
      require(axes == 2, "shape");
      for (const char* key : {"row", "col"}) {
        require_length(key, count);
        readers.emplace_back(member(key));
      }
    } else if (axes == 1) {
      require_length("indices", count);
      readers.emplace_back(member("indices"));
    }
    Shape indices(axes);
    for (Index entry = 0; entry < count; ++entry) {
      for (Index axis = 0; axis < axes; ++axis)
        indices[axis] = readers[axis % readers.size()].next_index();
      add(indices, values.next());
    }
    for (MemberReader& reader : readers) reader.finish();
  }

  // Calls visit(row, column) for each entry of a matrix in CSR's form.
  void walk_rows(Index rows, const std::function<void(Index, Index)>& visit) const {
    require_length("indptr", rows + 1);
    require_length("indices", data_.shape[0]);
    MemberReader starts(member("indptr"));
    MemberReader columns(member("indices"));
    expand_starts(
        name_, rows, data_.shape[0], [&] { return starts.next_index(); },
        [&](Index row) { visit(row, columns.next_index()); });
    starts.finish();
    columns.finish();
  }

  // The tensor is a matrix, whose rows are the compressed axes and whose columns are the others.
  void list_compressed(MemberReader& values, const AddEntry& add) const {
    Shape outer = shape_.size() == 1 ? Shape{} : Shape{format_ == "csc" ? 1 : 0};
    if (format_ == "gcxs") outer = integers("compressed_axes", count_of(shape_) - 1);
    Shape inner(shape_.size());
    std::iota(inner.begin(), inner.end(), 0);
    Index rows = 1;
    for (const Index axis : outer) {
      require(std::erase(inner, axis) == 1, "compressed_axes");
      rows *= shape_[axis];
    }
    Shape indices(shape_.size());
    // The first axis takes whatever is left, so a number that is out of range stays so.
    const auto unravel = [&](Index number, const Shape& axes) {
      for (size_t i = axes.size(); i-- > 0;) {
        const Index extent = std::max<Index>(shape_[axes[i]], 1);
        indices[axes[i]] = i == 0 ? number : std::exchange(number, number / extent) % extent;
      }
    };
    walk_rows(rows, [&](Index row, Index column) {
      unravel(row, outer);
      unravel(column, inner);
      add(indices, values.next());
    });
  }

  void list_blocks(MemberReader& values, const AddEntry& add) const {
    const Index height = data_.shape[1];
    const Index width = data_.shape[2];
    require(height > 0 && width > 0 && shape_[0] % height == 0 && shape_[1] % width == 0, "data");
    // In Fortran's order, each element of a block takes a pass over all blocks.
    const Index passes = data_.fortran_order && data_.shape[0] > 0 ? height * width : 1;
    for (Index pass = 0; pass < passes; ++pass) {
      Index unused = data_.shape[0];
      walk_rows(shape_[0] / height, [&](Index row, Index column) {
        if (column < 0 || column >= shape_[1] / width) {
          fail_value(name_, " has a block in column ", column, ", but only ", shape_[1] / width,
                     " columns of blocks.");
        }
        for (Index at = 0; at < height * width / passes; ++at) {
          const Index i = passes > 1 ? pass % height : at / width;
          const Index j = passes > 1 ? pass / height : at % width;
          add(std::array{(row * height) + i, (column * width) + j}, values.next());
        }
        --unused;
      });
      for (; passes > 1 && unused > 0; --unused) values.next();
    }
  }

  // data[k, j] is in column j of diagonal k. What would lie outside the matrix is padding.
  void list_diagonals(MemberReader& values, const AddEntry& add) const {
    const Index diagonals = data_.shape[0];
    const Index length = data_.shape[1];
    require_length("offsets", diagonals);
    const Shape offsets = integers("offsets", diagonals);
    for (Index at = 0; at < diagonals * length; ++at) {
      const Index offset = offsets[data_.fortran_order ? at % diagonals : at / length];
      const Index column = data_.fortran_order ? at / diagonals : at % length;
      const char* value = values.next();
      if (column < shape_[1] && offset <= column && offset > column - shape_[0])
        add(std::array{column - offset, column}, value);
    }
  }

  std::string name_;
  NpzMembers members_;
  ArrayLayout data_;
  Shape shape_;
  std::string format_;
};

}  // namespace

bool is_sparse_member(std::string_view name) {
  constexpr std::array names{"format",  "shape",      "data",           "coords",
                             "row",     "col",        "indptr",         "indices",
                             "offsets", "fill_value", "compressed_axes"};
  return std::ranges::count(names, name) > 0;
}

std::optional<FoundArray> find_sparse_npz(const std::string& archive, NpzMembers members) {
  const auto has_any = [&](std::initializer_list<std::string_view> keys) {
    return std::ranges::any_of(keys, [&](std::string_view key) { return members.contains(key); });
  };
  if (!has_any({"data"}) || !has_any({"shape"}) || !has_any({"format", "fill_value"}) ||
      !has_any({"coords", "row", "indices", "offsets"})) {
    return std::nullopt;
  }
  return found_sparse(SparseArchive(archive, std::move(members)).source());
}

}  // namespace einfold
