#include "store/text_matrix.h"

#include <algorithm>

#include "base/scan.h"
#include "store/text_cells.h"
#include "store/text_dialect.h"
#include "store/text_number.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

constexpr std::string_view blank_letters = " \t";
constexpr double least_year = 1000;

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
      : reader_(section), use_(std::move(use)), dialect_(find_dialect(section)) {}

  ArrayLayout read() {
    while (reader_.next_line()) {
      const std::string_view line = reader_.ahead();
      const bool is_comment = is_comment_line(line);
      if (is_comment) check_octave_header(trim(line));
      if (reader_.line() <= dialect_.header_end || (is_comment && !is_labelled_row(line))) continue;
      if (!is_comment && is_rest_empty(line, line)) {
        note_empty_row(line);
      } else {
        read_row();
      }
    }
    if (rows_ == 0) {
      fail_value(name(), dialect_.header_end == 0 ? " is empty" : " has only words",
                 ", where rows of numbers or a .npy file were expected.");
    }
    check_doubts();
    return {is_complex_ ? DType::complex128 : DType::float64, {rows_, columns_}};
  }

  // The warnings about a table that has been read.
  std::vector<std::string> doubts() const {
    std::vector<std::string> doubts = dialect_.doubts;
    const Index empty_line = empty_line_ == 0 && columns_ == 1 ? inner_blank_line_ : empty_line_;
    if (empty_line > 0) doubts.push_back(doubt_of_empty_row(reader_.section(), empty_line));
    if (may_start_with_names()) {
      doubts.push_back(
          concat(name(), ", line ", first_line_,
                 " was read as a row, but could be the header that pandas or R writes.\n",
                 "  Start a header with #, or write a row's whole numbers like 0.0."));
    }
    return doubts;
  }

 private:
  const std::string& name() const { return reader_.section().name; }

  // `rest` is the end of `ahead`, which may not be the end of the line.
  static bool is_rest_empty(std::string_view rest, std::string_view ahead) {
    if (!rest.empty() && is_digit(rest.front())) return false;  // the usual case, without a call
    return ends_row(rest) &&
           (ahead.size() < TextReader::lookahead || rest.find('#') != std::string::npos);
  }

  // Octave's text format says in comments where its numbers are not the rows of one matrix.
  void check_octave_header(std::string_view comment) {
    if (comment.starts_with("# name: ")) {
      if (rows_ > 0)
        reader_.fail(" starts a second of Octave's variables. Save each in a file of its own.");
      octave_type_line_ = reader_.line() + 1;
    }
    if (comment.starts_with("# ndims: ")) {
      reader_.fail(": Octave writes such an array as a list. Save a matrix with -ascii -double, ",
                   "and more dimensions with -hdf5.");
    }
    if (reader_.line() != octave_type_line_ || !take_prefix(comment, "# type: ")) return;
    for (const char* packed : {"sparse ", "diagonal matrix", "permutation matrix", "range"}) {
      if (comment.find(packed) == std::string::npos) continue;
      reader_.fail(": Octave writes a ", excerpt(comment), " without all its elements. ",
                   "Save full(x), or for a range [x].");
    }
  }

  bool has_labels() const { return dialect_.labels != RowLabels::none; }

  // A label may start like a comment, as "% change" does. The cells that follow it tell.
  bool is_labelled_row(std::string_view line) {
    const size_t label = row_label(line, separator_).size();
    if (!has_labels() || label == line.size()) return false;
    const std::string_view rest = line.substr(label + 1);
    std::vector<std::string_view> cells = cells_of(rest, separator_);
    if (cells.empty()) note_empty_row(line.substr(label));
    const bool is_cut = line.size() == TextReader::lookahead && !cells.empty();
    if (is_cut) cells.pop_back();
    const Index count = std::max<Index>(
        count_of(cells), separator_ == ' ' ? 0 : std::ranges::count(rest, separator_) + 1);
    return !cells.empty() && (is_cut || count >= dialect_.names) &&
           std::ranges::count(cells, CellKind::word, kind_of_cell) == 0;
  }

  // A spreadsheet's empty row looks like a row of missing values.
  void note_empty_row(std::string_view line) {
    const bool has_cells = separator_ != ' ' && line.find(separator_) != std::string::npos;
    if (has_cells && empty_line_ == 0) empty_line_ = reader_.line();
    if (rows_ > 0) blank_line_ = reader_.line();
  }

  void skip_label() {
    const std::string_view line = reader_.ahead();
    const std::string_view label = row_label(line, separator_);
    if (trim(label).empty() || label.size() == line.size()) {
      reader_.fail(" lacks a row label or its numbers, though the header shows that rows have ",
                   "labels. Save only the numbers.");
    }
    if (dialect_.labels == RowLabels::words && kind_of_cell(trim(label)) == CellKind::number) {
      reader_.fail(" starts with a number, but line ", first_line_,
                   " with text. Correct that cell, ",
                   "or if both are row labels, leave the header's first cell empty.");
    }
    reader_.skip(label.size() + 1);
  }

  void read_row() {
    if (has_labels()) skip_label();
    if (inner_blank_line_ == 0) inner_blank_line_ = blank_line_;
    const bool is_quoted = reader_.ahead().starts_with('"');
    only_first_is_quoted_ &= is_quoted == (rows_ == 0);
    row_is_whole_ = true;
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
    only_first_is_whole_ &= row_is_whole_ == (rows_ == 0);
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
      rest.remove_prefix(std::min(rest.find_first_not_of(blank_letters), rest.size()));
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
    if (column == 0 && !has_labels() && !is_empty)
      hint = "\n  If this column holds row labels, save the table without them.";
    if (rows_ == 0 && !has_labels() && (dialect_.header_end == 0 || !hint.empty())) {
      hint =
          "\n  Row labels need a header whose first cell is empty. Start any other header line "
          "with #, and leave out columns of text.";
    }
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
    row_is_whole_ &= number.only_digits;
    later_has_whole_ |= rows_ > 0 && number.only_digits;
    if (rows_ > 0) return;
    if (column == 0) first_number_ = number.real;
    first_counts_up_ &= number.real == first_number_ + static_cast<double>(column);
  }

  // pandas names columns 0, 1, 2, ..., years are common names too, and R quotes any name.
  bool may_start_with_names() const {
    if (dialect_.header_end > 0 || rows_ < 2) return false;
    const bool are_years = columns_ > 1 && first_number_ >= least_year;
    return (only_first_is_quoted_ && comma_line_ != first_line_) ||
           (only_first_is_whole_ && first_counts_up_ && (first_number_ == 0 || are_years));
  }

  void check_header() const {
    if (dialect_.names.value_or(columns_) == columns_) return;
    reader_.fail(" has ", counted(columns_, "number"), ", but the header above it names ",
                 counted(dialect_.names.value_or(0), "column"),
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
    if (may_start_with_names() && only_first_is_whole_ && first_counts_up_ && first_number_ == 0 &&
        !later_has_whole_ && separator_ != ' ' && columns_ > 2) {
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
  TextDialect dialect_;
  char separator_ = dialect_.separator;
  Index rows_ = 0;
  Index columns_ = 0;
  bool is_complex_ = false;

  // Evidence for the checks at the end of the file. A line number of 0 means none was seen.
  Index first_line_ = 0;
  Index point_line_ = 0;
  Index comma_line_ = 0;
  Index bare_comma_line_ = 0;
  Index gap_line_ = 0;
  Index empty_line_ = 0;        // the first with only separators
  Index blank_line_ = 0;        // the latest without cells, below a row
  Index inner_blank_line_ = 0;  // the first of those that a row follows
  Index octave_type_line_ = 0;
  bool comma_is_decimal_ = false;
  bool tabs_are_cells_ = true;
  TabPattern first_pattern_;

  // Evidence that the first row is a header. A whole number is one written with only digits.
  double first_number_ = 0;
  bool first_counts_up_ = true;
  bool row_is_whole_ = true;
  bool only_first_is_whole_ = true;
  bool only_first_is_quoted_ = true;
  bool later_has_whole_ = false;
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
  std::optional<TableReader> first_pass;
  if (expected == nullptr) first_pass.emplace(section, [](const TextNumber&) {});
  const ArrayLayout table = first_pass ? first_pass->read() : *expected;
  const ArrayLayout layout{table.dtype, without_ones(table.shape)};
  return {.layout = layout,
          .decode = [=](const DecodedFile& target) { decode_table(section, layout, target); },
          .text_shape = table.shape,
          .doubts = first_pass ? first_pass->doubts() : std::vector<std::string>{}};
}

}  // namespace einfold
