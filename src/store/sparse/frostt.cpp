#include "store/sparse/frostt.h"

#include "expr/expression.h"
#include "store/sparse/source.h"
#include "store/word_reader.h"

namespace einfold {
namespace {

constexpr std::string_view frostt_comments = "#%";

// The words on each of the first three lines, or 0 past the end.
std::array<Index, 3> first_word_counts(const Section& section) {
  WordReader reader(section, frostt_comments);
  std::array<Index, 3> counts{};
  for (Index& count : counts) {
    if (!reader.next_line()) break;
    for (std::string_view word; !reader.ends_line(word = reader.word()); ++count) {
      if (count == 0 && word.find_first_of(",;") != std::string::npos)
        reader.expected("numbers with blanks between them", word);
    }
  }
  return counts;
}

// Some tools begin with two more lines: the number of axes, perhaps with that of the entries, and
// the extents. Those cannot pass for entries, which all have equally many words.
class FrosttReader {
 public:
  explicit FrosttReader(const Section& section) : reader_(section, frostt_comments) {
    const auto [first, second, third] = first_word_counts(section);
    if (first == 0) fail_value(section.name, " has no entries, and so no shape.");
    has_header_ = first == 1 || (first == 2 && second > 0 && (second != 2 || third == 3));
    if (has_header_) {
      read_header(first == 2);
    } else if (first - 1 > max_dimensions) {
      fail_value(section.name, " has ", first - 1, " dimensions; the limit is ", max_dimensions,
                 ".");
    } else {
      shape_.resize(first - 1);
    }
  }

  // Complete after read(), or from the start if a header has given them.
  const Shape& shape() const { return shape_; }
  std::optional<Index> entries() const { return entries_; }

  // After read(): whether the first entry could be the extents and the number of the others.
  bool may_begin_with_sizes() const {
    const Index others = entries_.value_or(0) - 1;
    return !has_header_ && others > 0 && first_ == std::pair(shape_, static_cast<double>(others));
  }

  void read(const AddEntry& add) {
    const std::string value_name = concat("a value after ", shape_.size(), " indices");
    Shape indices(shape_.size());
    Index count = 0;
    for (; reader_.next_line(); ++count) {
      for (size_t axis = 0; axis < shape_.size(); ++axis) {
        indices[axis] = reader_.whole<Index>("an index", has_header_ ? 1 : INT64_MIN,
                                             has_header_ ? shape_[axis] : size_limit);
        if (indices[axis] < 1) {
          reader_.fail(": an index is ", indices[axis], ", but in a .tns file they start from 1.",
                       indices[axis] == 0 ? " If yours start from 0, add 1 to each." : "");
        }
        shape_[axis] = std::max(shape_[axis], indices[axis]);
      }
      const double value = reader_.real(value_name);
      reader_.end_line();
      if (count == 0) first_ = {indices, value};
      add(indices, &value);
    }
    if (entries_.value_or(count) != count) {
      fail_value(reader_.section().name, " has ", count, " entries, but its header promises ",
                 entries_.value_or(0), ". Copy or write it again.");
    }
    entries_ = count;
  }

 private:
  void read_header(bool has_count) {
    reader_.next_line();
    shape_.resize(reader_.whole<Index>("an entry, or the number of axes", 1, max_dimensions));
    // Each entry takes at least two digits, a blank and a line end.
    if (has_count) {
      entries_ =
          reader_.whole<Index>("the number of entries", 0, reader_.section().most_bytes() / 4);
    }
    if (!reader_.next_line()) reader_.fail(": the file ends before the line with the extents.");
    const std::string what = concat("the header's ", counted(count_of(shape_), "extent"));
    for (Index& extent : shape_) extent = reader_.whole<Index>(what, 0, size_limit);
    reader_.end_line();
  }

  WordReader reader_;
  bool has_header_ = false;
  Shape shape_;
  std::optional<Index> entries_;
  std::pair<Shape, double> first_;
};

}  // namespace

FoundArray find_frostt(const Section& section, const ArrayLayout* expected) {
  FrosttReader first(section);
  const bool is_trusted = expected != nullptr && expected->shape.size() == first.shape().size();
  if (!first.entries() && !is_trusted) first.read([](auto /*indices*/, const void* /*value*/) {});
  const ArrayLayout layout{DType::float64,
                           is_trusted && !first.entries() ? expected->shape : first.shape()};
  check_sparse_size(layout, section.name);
  const auto list = [section, layout](const AddEntry& add) {
    FrosttReader reader(section);
    const auto check = [&](bool is_same) {
      if (!is_same) refuse_changed(section.name, find_frostt(section, nullptr).layout);
    };
    check(reader.shape().size() == layout.shape.size());
    reader.read([&](std::span<const Index> indices, const void* value) {
      check(std::ranges::equal(indices, layout.shape, std::less_equal{}));
      add(indices, value);
    });
    check(reader.shape() == layout.shape);
  };
  FoundArray found = found_sparse({layout, first.entries().value_or(0), section.name, 1, list});
  if (first.may_begin_with_sizes()) {
    found.doubts.push_back(concat(
        section.name, ": the first entry is read as one, but could also be the shape and the ",
        "number of entries.\n  If it is that, make its last number 0. If not, move it down."));
  }
  return found;
}

}  // namespace einfold
