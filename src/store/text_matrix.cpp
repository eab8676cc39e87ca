#include "store/text_matrix.h"

#include <algorithm>

#include "base/scan.h"
#include "store/text_dialect.h"
#include "store/text_number.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

constexpr int max_header_lines = 100;
constexpr std::string_view blanks = " \t";

std::string_view advice_on_cell(std::string_view cell) {
  const auto has = [&](std::string_view part) { return cell.find(part) != std::string::npos; };
  if (std::ranges::none_of(cell, is_digit))
    return "Write it in plain digits, or NaN for a missing one.";
  if (has(no_break_space) || has("\u202F")) return "Remove the no-break spaces.";
  if (std::ranges::count(cell, ',') + std::ranges::count(cell, '.') > 1 || has("'")) {
    return "Save the numbers without thousands separators, and with one kind of separator.";
  }
  return "Save plain numbers such as -1234.5, with one kind of separator.";
}

class TableReader {
 public:
  TableReader(const Section& section, std::function<void(const TextNumber&)> use)
      : reader_(section), use_(std::move(use)) {}

  ArrayLayout read() {
    while (reader_.next_line()) {
      const std::string_view line = reader_.ahead();
      const std::string_view start = trim(line);
      if (rows_ > 0 && start.starts_with("# name: ")) {
        reader_.fail(" starts a second of Octave's variables. Save each in a file of its own.");
      }
      if (start.starts_with("# ndims: ")) {
        reader_.fail(": Octave writes such an array as a list. Save it with -hdf5 or -ascii.");
      }
      if (start.starts_with('%') || start.starts_with("```") || is_rest_empty(line, line)) continue;
      if (rows_ > 0 || !take_header(line)) read_row();
    }
    if (rows_ == 0) {
      fail_value(name(), header_lines_ == 0 ? " is empty" : " has only words",
                 ", where rows of numbers or a .npy file were expected.");
    }
    check_doubts();
    return {is_complex_ ? DType::complex128 : DType::float64, {rows_, columns_}};
  }

 private:
  const std::string& name() const { return reader_.section().name; }

  // `rest` is the end of `ahead`, which may not be the end of the line.
  static bool is_rest_empty(std::string_view rest, std::string_view ahead) {
    return ends_row(rest) &&
           (ahead.size() < TextReader::lookahead || rest.find('#') != std::string::npos);
  }

  bool take_header(std::string_view line) {
    const auto header = as_header(line, line.size() < TextReader::lookahead);
    if (header && ++header_lines_ <= max_header_lines) {
      header_ = header;
      return true;
    }
    separator_ = has_labels() ? header_->separator : separator_of(line);
    return false;
  }

  bool has_labels() const { return header_ && header_->row_labels; }

  void skip_label() {
    const std::string_view line = reader_.ahead();
    const std::string_view label = first_cell(line, separator_);
    if (trim(label).empty() || label.size() == line.size()) {
      reader_.fail(" has no row label, though the header starts with an empty cell. ",
                   "Save only the numbers.");
    }
    reader_.skip(label.size() + 1);
  }

  void read_row() {
    if (has_labels()) skip_label();
    Index column = 0;
    TabPattern pattern;
    for (;; ++column) {
      pattern.add(reader_.skip_blanks(), column);
      const std::string_view ahead = reader_.ahead();
      if (is_rest_empty(ahead, ahead)) break;
      const TextNumber number = read_cell(ahead, column);
      note(number, column);
      use_(number);
    }
    if (column == 0 && !has_labels()) return;
    if (rows_++ == 0) {
      columns_ = column;
      first_line_ = reader_.line();
      first_pattern_ = pattern;
      check_header();
    }
    if (column != columns_ || column == 0) {
      reader_.fail(" has ", counted(column, "number"), ", but line ", first_line_, " has ",
                   columns_, ". Fill the empty cells, and remove any thousands separators.");
    }
    tabs_are_cells_ &= !pattern.has_spaces && pattern.tabs == first_pattern_.tabs;
    if (gap_line_ == 0 && pattern.gaps != first_pattern_.gaps) gap_line_ = reader_.line();
  }

  TextNumber read_cell(std::string_view ahead, Index column) {
    std::string_view rest = ahead;
    const auto skip_blanks = [&] {
      rest.remove_prefix(std::min(rest.find_first_not_of(blanks), rest.size()));
    };
    const bool quoted = take_prefix(rest, "\"");
    if (quoted) skip_blanks();
    const std::optional<TextNumber> number = take_text_number(rest, quoted || separator_ != ',');
    if (quoted) skip_blanks();
    bool valid = number && (!quoted || take_prefix(rest, "\""));
    if (valid && !quoted && number->has_comma) bare_comma_line_ = reader_.line();
    const bool by_blanks = is_blank_separator(separator_);
    if (valid && !(by_blanks && (rest.starts_with(' ') || rest.starts_with('\t')))) {
      const bool touches_comment = rest.starts_with('#');
      skip_blanks();
      valid =
          take_prefix(rest, {&separator_, 1}) || (!touches_comment && is_rest_empty(rest, ahead));
    }
    if (!valid) reject_cell(ahead, column);
    reader_.skip(ahead.size() - rest.size());
    return *number;
  }

  [[noreturn]] void reject_cell(std::string_view ahead, Index column) const {
    const std::string_view cell = trim(first_cell(ahead, separator_));
    const bool is_empty = cell.empty() || cell == "\"\"";
    std::string_view hint;
    if (column == 0) hint = "\n  If this column holds row labels, save the table without them.";
    if (rows_ == 0) hint = "\n  Start a header line with #, and leave out columns of text.";
    const size_t first = cell.find_first_not_of("\"+-");
    if (rows_ > 0 && first < cell.size() && is_digit(cell[first])) hint = "";
    reader_.fail(", column ", column + (has_labels() ? 2 : 1), ": ",
                 is_empty ? "the cell is empty" : excerpt(cell) + " is not a number", ". ",
                 advice_on_cell(cell), hint);
  }

  void note(const TextNumber& number, Index column) {
    is_complex_ |= number.is_complex;
    comma_is_decimal_ |= number.comma_is_decimal;
    if (number.has_point && point_line_ == 0) point_line_ = reader_.line();
    if (number.has_comma && comma_line_ == 0) comma_line_ = reader_.line();
    may_start_with_column_numbers_ &=
        rows_ == 0 ? number.only_digits && number.real == static_cast<double>(column)
                   : !number.only_digits;
  }

  void check_header() const {
    if (!header_ || !header_->names || *header_->names == columns_) return;
    if (header_->separator != separator_ && columns_ > 1) return;  // a title
    reader_.fail(" has ", counted(columns_, "number"), ", but the header above it names ",
                 counted(*header_->names, "column"),
                 ".\n  Fill the empty cells, leave out row labels, or start the header with #.");
  }

  void check_doubts() const {
    if (comma_line_ > 0 && point_line_ > 0) {
      fail_value(name(), " has a comma inside a number on line ", comma_line_,
                 ", and a point on line ", point_line_,
                 ". Save it with one decimal mark and no thousands separators.");
    }
    if (comma_line_ > 0 && !comma_is_decimal_) {
      fail_value(name(), ", line ", comma_line_,
                 ": a comma before three digits could mark decimals ",
                 "or thousands. Save it with decimal points and no thousands separators.");
    }
    if (bare_comma_line_ > 0 && separator_ == ' ' && columns_ == 1) {
      fail_value(name(), ", line ", bare_comma_line_,
                 ": the comma could mark decimals or a second ",
                 "column. Use decimal points, and give every row the same length.");
    }
    if (gap_line_ > 0 && tabs_are_cells_ && is_blank_separator(separator_)) {
      fail_value(name(), ", line ", gap_line_,
                 ": its tabs leave other cells empty than those of line ", first_line_,
                 ". Write a number in each, or NaN for a missing one.");
    }
    if (may_start_with_column_numbers_ && !header_ && separator_ != ' ' && rows_ > 1 &&
        columns_ > 2) {
      fail_value(name(), ", line ", first_line_, ": 0, 1, 2, ... could be a row, or the header ",
                 "that pandas writes.\n  Start a header with #, or write the row's 0 as 0.0.");
    }
  }

  // Runs of tabs may align columns. A spreadsheet's rows all have as many, around any empty cells.
  struct TabPattern {
    Index tabs = 0;
    bool has_spaces = false;
    std::uint64_t gaps = 0;  // a digest of how many precede each number

    void add(TextReader::Blanks run, Index column) {
      tabs += run.tabs;
      has_spaces |= run.spaces > 0;
      gaps += static_cast<std::uint64_t>(run.tabs) * (column + 1) * (column + 1);
    }
  };

  TextReader reader_;
  std::function<void(const TextNumber&)> use_;
  std::optional<TableHeader> header_;
  int header_lines_ = 0;
  char separator_ = ' ';
  Index rows_ = 0;
  Index columns_ = 0;
  bool is_complex_ = false;

  // Evidence for the checks at the end of the file. A line number of 0 means none was seen.
  Index first_line_ = 0;
  Index point_line_ = 0;
  Index comma_line_ = 0;
  Index bare_comma_line_ = 0;
  Index gap_line_ = 0;
  bool comma_is_decimal_ = false;
  bool tabs_are_cells_ = true;
  bool may_start_with_column_numbers_ = true;
  TabPattern first_pattern_;
};

void decode_table(const Section& section, const ArrayLayout& layout, const DecodedFile& target) {
  std::vector<double> pending;
  Index written = 0;
  const auto flush = [&] {
    const Index bytes = Index{sizeof(double)} * count_of(pending);
    if (written + bytes <= target.bytes) target.write(pending.data(), bytes, written);
    written += bytes;
    pending.clear();
  };
  const ArrayLayout found = TableReader(section, [&](const TextNumber& number) {
                              pending.push_back(number.real);
                              if (layout.dtype == DType::complex128)
                                pending.push_back(number.imaginary);
                              if (pending.size() * sizeof(double) >= decoding_bytes) flush();
                            }).read();
  flush();
  if (found.dtype != layout.dtype || without_ones(found.shape) != without_ones(layout.shape)) {
    refuse_changed(section.name, found);
  }
}

}  // namespace

FoundArray find_text_matrix(const Section& section, const ArrayLayout* expected) {
  const ArrayLayout table =
      expected != nullptr ? *expected : TableReader(section, [](const TextNumber&) {}).read();
  const ArrayLayout layout{table.dtype, without_ones(table.shape)};
  return {.layout = layout,
          .decode = [=](const DecodedFile& target) { decode_table(section, layout, target); },
          .text_shape = table.shape};
}

}  // namespace einfold
