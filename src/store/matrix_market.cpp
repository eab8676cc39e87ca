#include "store/matrix_market.h"

#include <algorithm>
#include <array>
#include <bit>

#include "store/scatter.h"
#include "store/sparse/source.h"
#include "store/word_reader.h"

namespace einfold {
namespace {

enum class Field : std::uint8_t { real, double_real, complex, integer, natural, pattern };
enum class Mirroring : std::uint8_t { general, symmetric, skew, hermitian };

class MarketReader {
 public:
  explicit MarketReader(const Section& section) : reader_(section, "%") {
    read_banner();
    read_sizes();
  }

  ArrayLayout layout() const {
    constexpr std::array types{DType::float64, DType::float64, DType::complex128,
                               DType::int64,   DType::uint64,  DType::float64};
    return {types.at(static_cast<size_t>(field_)), {rows_, columns_}, true};
  }

  // The most entries that it gives, or nothing for an array.
  std::optional<Index> sparse_entries() const {
    if (!is_sparse_) return std::nullopt;
    return symmetry_ == Mirroring::general ? entries_ : 2 * entries_;
  }

  // Calls add(row, column, value) for the entries of both triangles.
  template <class Add>
  void read(const Add& add) {
    Index row = first_row(0);
    Index column = 0;
    for (Index entry = 0; entry < entries_; ++entry) {
      if (!reader_.next_line()) truncated(concat("it has only ", entry));
      if (is_sparse_) {
        row = reader_.whole<Index>("a row's number", 1, rows_) - 1;
        column = reader_.whole<Index>("a column's number", 1, columns_) - 1;
      }
      const Scatter::Value value = read_value();
      reader_.end_line();
      add(row, column, value);
      if (symmetry_ != Mirroring::general && row != column)
        add(column, row, mirrored(row, column, value));  // NOLINT(*-call-argument)
      if (!is_sparse_ && ++row == rows_) row = first_row(++column);
    }
    if (reader_.next_line()) {
      reader_.fail(": there is more than the ", entries_, " entries that the header promises.");
    }
  }

 private:
  [[noreturn]] void truncated(std::string_view finding) const {
    fail_value(reader_.section().name, " is truncated: its header promises ", entries_,
               " entries, but ", finding, ". Copy or write it again.");
  }

  int one_of(std::initializer_list<std::string_view> words) {
    const std::string_view given = reader_.word();
    const auto* found = std::ranges::find(words, lowercase(given));
    if (found == words.end()) reader_.expected(join(words, " or "), given);
    return static_cast<int>(found - words.begin());
  }

  void read_banner() {
    if (!reader_.next_line(false)) fail_value(reader_.section().name, " is empty.");
    one_of({"%%matrixmarket", "%matrixmarket"});
    one_of({"matrix"});
    is_sparse_ = one_of({"array", "coordinate"}) == 1;
    field_ = static_cast<Field>(
        one_of({"real", "double", "complex", "integer", "unsigned-integer", "pattern"}));
    symmetry_ =
        static_cast<Mirroring>(one_of({"general", "symmetric", "skew-symmetric", "hermitian"}));
    if (field_ == Field::pattern && !is_sparse_) reader_.fail(": an array cannot be a pattern.");
    if (field_ == Field::natural && symmetry_ == Mirroring::skew) {
      reader_.fail(": unsigned integers cannot be skew-symmetric.");
    }
  }

  void read_sizes() {
    if (!reader_.next_line())
      reader_.fail(": the file ends before the line with the matrix's size.");
    rows_ = reader_.whole<Index>("the number of rows", 0, size_limit);
    columns_ = reader_.whole<Index>("the number of columns", 0, size_limit);
    if (is_sparse_) entries_ = reader_.whole<Index>("the number of entries", 0, size_limit);
    reader_.end_line();
    if (symmetry_ != Mirroring::general && rows_ != columns_) {
      reader_.fail(": a matrix with a symmetry must be square, not ", rows_, " by ", columns_, ".");
    }
    layout().bytes(reader_.section().name);
    if (!is_sparse_) {
      const Index side = symmetry_ == Mirroring::skew ? rows_ - 1 : rows_;
      entries_ = symmetry_ == Mirroring::general ? rows_ * columns_ : side * (side + 1) / 2;
    }
    // Each entry takes at least a digit and a line end.
    if (entries_ > reader_.section().most_bytes() / 2) {
      truncated(concat("it has only ", reader_.section().size, " bytes"));
    }
  }

  // An array with a symmetry lists its lower triangle.
  Index first_row(Index column) const {
    if (symmetry_ == Mirroring::general) return 0;
    return symmetry_ == Mirroring::skew ? column + 1 : column;
  }

  Scatter::Value read_value() {
    const auto part = [&](std::string_view what) {
      return std::bit_cast<std::uint64_t>(reader_.real(what));
    };
    switch (field_) {
      case Field::pattern: return {std::bit_cast<std::uint64_t>(1.0)};
      case Field::natural: return {reader_.whole<std::uint64_t>("a whole number", 0, UINT64_MAX)};
      case Field::integer:
        return {static_cast<std::uint64_t>(
            reader_.whole<Index>("a whole number", INT64_MIN, INT64_MAX))};
      case Field::complex: return {part("a real part"), part("an imaginary part")};
      default: return {part("a number")};
    }
  }

  Scatter::Value mirrored(Index row, Index column, Scatter::Value value) {
    constexpr std::uint64_t sign_bit = std::uint64_t{1} << 63;
    // Mirroring both would double a matrix that was listed in full.
    if (std::exchange(triangle_, row > column ? 1 : -1) == (row > column ? -1 : 1)) {
      reader_.fail(": there are entries on both sides of the diagonal, but the header gives a ",
                   "symmetry.\n  List one triangle, or make the header's last word 'general'.");
    }
    if (symmetry_ == Mirroring::skew) {
      value[0] = field_ == Field::integer ? -value[0] : value[0] ^ sign_bit;
    }
    if (symmetry_ != Mirroring::symmetric) value[1] ^= sign_bit;
    return value;
  }

  WordReader reader_;
  bool is_sparse_ = false;
  Field field_ = Field::real;
  Mirroring symmetry_ = Mirroring::general;
  Index rows_ = 0;
  Index columns_ = 0;
  Index entries_ = 0;
  int triangle_ = 0;  // 1 after an entry below the diagonal, -1 after one above
};

}  // namespace

bool is_matrix_market_banner(std::string_view line) {
  const std::string lowered = lowercase(trim(line));
  return lowered.starts_with("%%matrixmarket") || lowered.starts_with("%matrixmarket");
}

FoundArray find_matrix_market(const Section& section) {
  const MarketReader header(section);
  const ArrayLayout layout = header.layout();
  const auto read = [=](const auto& add) {
    MarketReader reader(section);
    const ArrayLayout now = reader.layout();
    if (now.dtype != layout.dtype || now.shape != layout.shape) refuse_changed(section.name, now);
    reader.read(add);
  };
  FoundArray found{layout};
  if (const std::optional<Index> entries = header.sparse_entries()) {
    const auto list = [=](const AddEntry& add) {
      read([&](Index row, Index column, const Scatter::Value& value) {
        add(std::array{row, column}, value.data());
      });
    };
    found = found_sparse({layout, *entries, section.name, 0, list});
  } else {
    found.decode = [=](const DecodedFile& target) {
      Scatter scatter(target, layout.dtype);
      read([&](Index row, Index column, const Scatter::Value& value) {
        scatter.add((column * layout.shape[0]) + row, value);
      });
      scatter.flush();
    };
  }
  found.text_shape = layout.shape;
  return found;
}

}  // namespace einfold
