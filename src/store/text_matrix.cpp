#include "store/text_matrix.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/scan.h"
#include "store/text_cells.h"
#include "store/text_dialect.h"
#include "store/text_number.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

// How a row was written.
struct Row {
  Index line = 0;
  Index count = 0;
  Index whole_numbers = 0;  // written with only digits
  double start = 0;
  double last = 0;
  double sum = 0;  // with a weight for each column, so that two sums rarely agree by chance
  bool rises = true;
  bool ends_with_separator = false;

  // Runs of tabs may align columns. A spreadsheet's rows all have as many, around any empty cells.
  Index tabs = 0;
  bool has_spaces = false;
  std::uint64_t gaps = 0;  // a digest of how many tabs precede each number
};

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
        skip_empty_row(line);
      } else {
        read_row();
      }
    }
    if (rows_ == 0) {
      fail_value(reader_.section().name,
                 dialect_.header_end == 0 ? " is empty" : " has only words and comments",
                 ", where rows of numbers or a .npy file were expected.");
    }
    check_whole_table();
    return {is_complex_ ? DType::complex128 : DType::float64, {rows_, first_.count}};
  }

  std::vector<std::string> doubts() const {
    std::vector<std::string> doubts;
    for (const auto& [doubt, line] : dialect_.doubts)
      doubts.push_back(concat(reader_.section().name, ", line ", line, doubt));
    return doubts;
  }

 private:
  bool has_labels() const { return dialect_.labels != RowLabels::none; }

  // `rest` is the end of `ahead`, which may not be the end of the line.
  static bool is_rest_empty(std::string_view rest, std::string_view ahead) {
    if (!rest.empty() && is_digit(rest.front())) return false;  // the usual case, without a call
    return ends_row(rest) &&
           (ahead.size() < TextReader::lookahead || rest.find('#') != std::string::npos);
  }

  // Octave's text format says in comments where its numbers are not the rows of one matrix.
  void check_octave_header(std::string_view comment) {
    if (comment.starts_with("# name: ")) octave_type_line_ = reader_.line() + 1;
    if (comment.starts_with("# name: ") && rows_ > 0)
      reader_.fail(" starts a second of Octave's variables. Save each in a file of its own.");
    bool is_list = comment.starts_with("# ndims: ");
    for (const char* type : {"sparse ", "diagonal matrix", "permutation matrix", "range"})
      is_list |= reader_.line() == octave_type_line_ && comment.starts_with("# type: ") &&
                 comment.find(type) != std::string::npos;
    if (!is_list) return;
    reader_.fail(": Octave writes such an array as a list. Save [full(x)] with -ascii -double, ",
                 "or more dimensions with -hdf5.");
  }

  // A label may start like a comment, as "% change" does. The cells that follow it tell.
  bool is_labelled_row(std::string_view line) {
    const size_t label = row_label(line, separator_).size();
    if (dialect_.header_end == 0 || label == line.size()) return false;
    const bool is_cut = line.size() == TextReader::lookahead;
    const auto cells = cells_of(without_comment(line.substr(label + 1)), separator_);
    if (std::ranges::count(cells, CellKind::word, kind_of_cell) > Index{is_cut}) return false;
    if (has_labels() &&
        (is_cut || count_of(cells) >= dialect_.names.value_or(std::max<Index>(first_.count, 1))))
      return true;
    dialect_.doubts.emplace(
        " was skipped as a comment, but could be a row.\n  If it is one, "
        "remove its first letter. Else remove the line.",
        reader_.line());
    return false;
  }

  // Returns whether the label could be a footer's: "Total", or text below a number.
  bool skip_label() {
    const std::string_view line = reader_.ahead();
    const std::string_view label = row_label(line, separator_);
    if (trim(label).empty() || label == line)
      reader_.fail(" lacks a row label or its numbers. Save only the numbers.");
    const CellKind kind = kind_of_cell(trim(label));
    if (dialect_.labels == RowLabels::text && kind == CellKind::number) {
      reader_.fail(" starts with a number, but line ", first_.line,
                   " with text. Correct that cell, ",
                   "or if both are row labels, leave the header's first cell empty.");
    }
    reader_.skip(label.size() + 1);
    if (rows_ == 0)
      is_numbered_ =
          std::ranges::all_of(trim(label), [](char c) { return is_digit(c) || c == '"'; });
    return kind == CellKind::word &&
           (is_numbered_ || lowercase(label).find("total") != std::string::npos);
  }

  // A spreadsheet's empty row looks like a row of missing values.
  void skip_empty_row(std::string_view line) {
    if (separator_ != ' ' && without_comment(line).find(separator_) != std::string::npos)
      dialect_.doubts.emplace(empty_row_doubt, reader_.line());
    if (first_.count == 1 && !has_labels()) blank_line_ = reader_.line();
  }

  void read_row() {
    const bool is_footer = has_labels() && skip_label();
    Row row{reader_.line()};
    for (;; ++row.count) {
      const TextReader::Blanks run = reader_.skip_blanks();
      row.tabs += run.tabs;
      row.has_spaces |= run.spaces > 0;
      row.gaps += static_cast<std::uint64_t>(run.tabs) * (row.count + 1) * (row.count + 1);
      const std::string_view ahead = reader_.ahead();
      if (is_rest_empty(ahead, ahead)) break;
      use_(read_cell(ahead, row));
    }
    if (row.count > 0 || has_labels()) add_row(row, is_footer);
  }

  TextNumber read_cell(std::string_view ahead, Row& row) {
    std::string_view rest = ahead;
    const auto skip_blanks = [&] {
      rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
    };
    const bool quoted = take_prefix(rest, "\"");
    if (quoted) skip_blanks();
    const std::optional<TextNumber> number = take_text_number(rest, quoted || separator_ != ',');
    if (quoted) skip_blanks();
    bool valid = number && (!quoted || take_prefix(rest, "\""));
    const bool by_blanks = is_blank_separator(separator_);
    if (valid && !(by_blanks && (rest.starts_with(' ') || rest.starts_with('\t')))) {
      const bool touches_comment = rest.starts_with('#');
      skip_blanks();
      row.ends_with_separator = take_prefix(rest, {&separator_, 1});
      valid = row.ends_with_separator || (!touches_comment && is_rest_empty(rest, ahead));
    }
    if (!valid) reject_cell(trim(first_cell(ahead, separator_)), row.count);
    reader_.skip(ahead.size() - rest.size());

    is_complex_ |= number->is_complex;
    comma_is_decimal_ |= number->comma_is_decimal;
    if (number->has_point && point_line_ == 0) point_line_ = reader_.line();
    if (number->has_comma && comma_line_ == 0) comma_line_ = reader_.line();
    if (number->has_comma && !quoted) bare_comma_line_ = reader_.line();
    if (row.count == 0) row.start = number->real;
    row.rises &= std::exchange(row.last, number->real) < number->real || row.count == 0;
    row.whole_numbers += Index{number->only_digits};
    row.sum += number->real * (static_cast<double>(row.count) + std::numbers::pi);
    return *number;
  }

  [[noreturn]] void reject_cell(std::string_view cell, Index column) const {
    const bool may_be_label =
        !has_labels() && (rows_ == 0 || (column == 0 && kind_of_cell(cell) == CellKind::word));
    reader_.fail(
        ", column ", column + (has_labels() ? 2 : 1), ": ",
        cell.empty() || cell == "\"\"" ? "the cell is empty" : excerpt(cell) + " is not a number",
        ". Write it like -1234.5, without thousands separators or no-break spaces, or NaN if "
        "missing.",
        may_be_label ? "\n  Row labels need a header whose first cell is empty. Start any other "
                       "line of text with #."
                     : "");
  }

  void add_row(const Row& row, bool is_footer) {
    if (rows_++ == 0) first_ = row;
    if (rows_ == 1 && dialect_.names.value_or(row.count) != row.count) {
      reader_.fail(" has ", counted(row.count, "number"), ", but the header above it names ",
                   counted(dialect_.names.value_or(0), "column"),
                   ".\n  Fill the empty cells, leave out row labels, or start the header with #.");
    }
    if (row.count != first_.count || row.count == 0) {
      reader_.fail(" has ", counted(row.count, "number"), ", but line ", first_.line, " has ",
                   first_.count, ". Fill the empty cells, and remove any thousands separators.");
    }
    if (blank_line_ > 0) dialect_.doubts.emplace(empty_row_doubt, blank_line_);
    tabs_are_cells_ &= !row.has_spaces && row.tabs == first_.tabs;
    if (gap_line_ == 0 && row.gaps != first_.gaps) gap_line_ = row.line;
    all_end_with_separator_ &= row.ends_with_separator;
    if (rows_ > 1) later_whole_numbers_ = std::max(later_whole_numbers_, row.whole_numbers);
    is_footer |= has_labels() && rows_ > 2 && row.count > 1 &&
                 std::abs(row.sum - sum_) < 1e-6 * std::abs(sum_);
    footer_line_ = is_footer ? row.line : 0;
    sum_ += row.sum;
  }

  void check_whole_table() {
    const auto refuse_if = [&](bool holds, Index line, const auto&... why) {
      if (holds && line > 0) fail_value(reader_.section().name, ", line ", line, why...);
    };
    const auto doubt_if = [&](bool holds, Index line, std::string_view doubt) {
      if (holds) dialect_.doubts.emplace(doubt, line);
    };
    refuse_if(comma_line_ > 0, point_line_, ": there is a comma inside a number on line ",
              comma_line_,
              ", and a point here. Save it with one decimal mark and no thousands separators.");
    refuse_if(!comma_is_decimal_, comma_line_,
              ": a comma before three digits could mark decimals "
              "or thousands. Save it with decimal points and no thousands separators.");
    refuse_if(separator_ == ' ' && first_.count == 1, bare_comma_line_,
              ": the comma could mark decimals or a second "
              "column. Use decimal points, and give every row the same length.");
    refuse_if(tabs_are_cells_, gap_line_, ": its tabs leave other cells empty than those of line ",
              first_.line, ". Write a number in each, or NaN for a missing one.");

    // pandas names columns 0, 1, 2, ..., and years or wavelengths are common names too.
    const bool may_be_names = !dialect_.is_named && rows_ > 1 && first_.rises &&
                              first_.whole_numbers == first_.count &&
                              later_whole_numbers_ < first_.count &&
                              (first_.start == 0 || (first_.count > 1 && first_.start >= 100));
    refuse_if(may_be_names && first_.count > 2 &&
                  first_.last + 1 == static_cast<double>(first_.count) && first_.start == 0 &&
                  later_whole_numbers_ == 0 && dialect_.header_end == 0 && separator_ != ' ',
              first_.line,
              ": 0, 1, 2, ... could be a row, or the header that pandas writes.\n  Start a header "
              "with #, or write the row's 0 as 0.0.");
    doubt_if(may_be_names, first_.line,
             " was read as a row, but could be the header that pandas or R writes.\n  Start a "
             "header with #, or write a row's whole numbers like 0.0.");
    doubt_if(!dialect_.names &&
                 (all_end_with_separator_ || (tabs_are_cells_ && first_.tabs >= first_.count)),
             first_.line,
             " has an empty cell, like every other row, and that column was skipped.\n  If its "
             "values are missing, write NaN for each. Else remove the extra separators.");
    doubt_if(footer_line_ > 0, footer_line_,
             " was read as a row, but could be a footer, such as totals.\n  If it is, remove it.");
  }

  TextReader reader_;
  std::function<void(const TextNumber&)> use_;
  TextDialect dialect_;
  char separator_ = dialect_.separator;
  Index rows_ = 0;
  bool is_complex_ = false;

  // Evidence for the checks at the end of the file. A line number of 0 means none was seen.
  Row first_;
  Index point_line_ = 0;
  Index comma_line_ = 0;
  Index bare_comma_line_ = 0;
  Index gap_line_ = 0;
  Index blank_line_ = 0;  // below a row of a single column
  Index footer_line_ = 0;
  Index octave_type_line_ = 0;
  Index later_whole_numbers_ = 0;  // the most in any row below the first
  bool is_numbered_ = false;
  bool comma_is_decimal_ = false;
  bool tabs_are_cells_ = is_blank_separator(separator_);
  bool all_end_with_separator_ = true;
  double sum_ = 0;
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
