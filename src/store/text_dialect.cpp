#include "store/text_dialect.h"

#include <algorithm>
#include <cctype>

#include "base/scan.h"
#include "store/text_cells.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

constexpr size_t max_header_lines = 100;
constexpr Index checked_row_numbers = 100;

// A word, a date or a time.
bool is_text_label(std::string_view cell) {
  const size_t mark = cell.find_first_not_of("0123456789");
  const bool is_date =
      mark > 0 && mark < cell.size() &&
      (cell[mark] == '-' || cell[mark] == ':' || std::ranges::count(cell, '/') == 2);
  return is_date || kind_of_cell(cell) == CellKind::word;
}

// A name such as x, V1 or t_end, of which no title consists.
bool is_variable_name(std::string_view cell) {
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  return !cell.empty() && is_letter(cell.front()) &&
         (is_letter(cell.back()) || is_digit(cell.back())) &&
         (cell.size() < 3 || !std::ranges::all_of(cell, is_letter));
}

// A line of the header, or one of the first rows.
struct TopLine {
  // Reads the rest of the reader's line. `header` is the last line of several names above it.
  TopLine(TextReader& reader, const TopLine* header)
      : number(reader.line()), text(reader.ahead()), separator(separator_of(text)) {
    if (separator == ' ' && text.starts_with('\t')) separator = '\t';
    // A row label may hold a '#', and other separators than the table's.
    bool is_labelled = header != nullptr && is_aligned_under(*header);
    if (header != nullptr && header->separator != ' ') {
      const std::vector<std::string_view> parts = cells_of(text, header->separator);
      is_labelled = parts.size() > 1 && kind_of_cell(parts[0]) == CellKind::word &&
                    kind_of_cell(parts[1]) != CellKind::word;
    }
    if (is_labelled) separator = header->separator;
    const std::string_view whole = text;
    const size_t label = is_labelled ? row_label(whole, separator).size() : 0;
    const size_t end = label + without_comment(whole.substr(label)).size();
    for (const std::string_view cell : cells_of(whole.substr(0, end), separator)) {
      const bool follows_a_name = !cells.empty() && !cells.back().empty();
      if (follows_a_name && separator != ' ' && starts_comment(cell)) break;
      cells.emplace_back(cell);
    }
    count = count_of(cells);
    if (text.size() < TextReader::lookahead) return;
    if (!cells.empty()) cells.pop_back();
    count = count_cells(reader);
  }

  Index count_cells(TextReader& reader) const {
    Index filled = 0;
    for (Index seen = 1;; ++seen) {
      if (separator == ' ') reader.skip_blanks();
      const std::string_view ahead = reader.ahead();
      if (ahead.empty()) return filled;
      const std::string_view cell = first_cell(ahead, separator);
      if (!trim(cell).empty()) filled = seen;
      reader.skip(std::min(cell.size() + 1, ahead.size()));
    }
  }

  Index cells_that_are(CellKind kind) const {
    return std::ranges::count_if(
        cells, [&](const auto& cell) { return !cell.empty() && kind_of_cell(cell) == kind; });
  }

  // pandas and R leave the column of row labels without a name.
  bool has_empty_corner() const { return cells.size() > 1 && cells.front().empty(); }

  // Whether the names are 0, 1, 2, ..., as pandas writes them for columns that have none.
  bool is_numbered() const {
    const size_t first = has_empty_corner() ? 1 : 0;
    for (size_t i = first; i < cells.size(); ++i) {
      if (cells[i] != std::to_string(i - first)) return false;
    }
    return true;
  }

  // pandas and R print a table with blanks above its labels, and all lines equally long.
  bool is_aligned_under(const TopLine& header) const {
    const auto starts_letter = [](char byte) { return (byte & 0xC0) != 0x80; };
    return header.text.starts_with(' ') && !text.starts_with(' ') &&
           std::ranges::count_if(text, starts_letter) ==
               std::ranges::count_if(header.text, starts_letter);
  }

  // R quotes its row names, also those that are numbers.
  bool has_quoted_label() const {
    const size_t next = first_cell(text, separator).size() + 1;
    return text.starts_with('"') && next < text.size() && text[next] != '"';
  }

  bool has_text_label() const { return cells.size() > 1 && is_text_label(cells.front()); }

  Index cells_after_label() const {
    return count - (separator == ' ' ? count_of(cells_of(row_label(text, ' '), ' ')) : 1);
  }

  Index number;
  std::string text;  // cut at the reader's lookahead
  char separator;
  std::vector<std::string> cells;  // of `text`
  Index count = 0;                 // of the cells of the whole line
};

class DialectFinder {
 public:
  explicit DialectFinder(const Section& section) : reader_(section) {}

  TextDialect find() {
    std::optional<TopLine> row = next_line();
    for (; row && above_.size() < max_header_lines && is_header(*row); row = next_line())
      add_to_header(std::move(*row));
    if (row) row = past_header_of_numbers(std::move(*row));
    if (!row) row = first_comment_;  // every row's label may start like a comment
    dialect_.header_end = above_.empty() ? 0 : above_.back().number;
    if (!row) return dialect_;
    dialect_.separator = separator_of(row->text);
    if (above_.empty()) return dialect_;

    // pandas puts the name of the labels on a line of its own, as it does a row of NaN.
    const TopLine& last = above_.back();
    if (const TopLine* names = last_names();
        names != nullptr && names != &last && find_labels(*names, *row)) {
      if (names->separator != ' ' && last.text.ends_with(names->separator))
        dialect_.doubts.push_back(doubt_of_empty_row(reader_.section(), last.number));
    } else if (!find_labels(last, *row)) {
      // Words between spaces, or between other separators than the rows', may be a title.
      const bool is_title = last.separator == ' '
                                ? !last.text.starts_with('"') || row->separator != ' '
                                : last.separator != row->separator && row->count > 1;
      if (!is_title && last.count > 1) dialect_.names = names_above(last, *row);
    }
    return dialect_;
  }

 private:
  const TopLine* last_names() const {
    const auto found = std::find_if(above_.rbegin(), above_.rend(),
                                    [](const TopLine& line) { return line.count > 1; });
    return found == above_.rend() ? nullptr : &*found;
  }

  bool has_names_above(const TopLine& line) const {
    const TopLine* names = last_names();
    return names != nullptr && names->separator == line.separator;
  }

  // Passes over comments and empty rows.
  std::optional<TopLine> next_line() {
    while (reader_.next_line()) {
      const bool is_comment = is_comment_line(reader_.ahead());
      if (is_comment && (above_.empty() || first_comment_)) continue;
      TopLine line(reader_, last_names());
      if (!is_comment && line.count > 0) return line;
      if (is_comment && line.count > 1) first_comment_ = std::move(line);
    }
    return std::nullopt;
  }

  void add_to_header(TopLine line) {
    above_.push_back(std::move(line));
    first_comment_.reset();
  }

  // Beside a word, "Na" and "24h" are names too, unless the columns have been named already.
  bool is_header(const TopLine& line) const {
    if (line.has_empty_corner() && line.is_numbered()) return true;
    return line.cells_that_are(CellKind::number) == 0 && line.cells_that_are(CellKind::word) > 0 &&
           (line.cells_that_are(CellKind::damaged) == 0 || !has_names_above(line));
  }

  // Numbers such as years name the columns, if they leave room for labels that the next row has.
  std::optional<TopLine> past_header_of_numbers(TopLine line) {
    if (has_names_above(line)) return line;
    add_to_header(line);
    std::optional<TopLine> row = next_line();
    const bool has_corner = line.has_empty_corner();
    if (row && row->cells_after_label() == line.count - (has_corner ? 1 : 0) &&
        (row->has_text_label() || row->has_quoted_label() ||
         (has_corner ? row->text.starts_with('0') && are_rows_numbered(*row)
                     : line.is_numbered() && row->is_aligned_under(line)))) {
      return row;
    }
    above_.pop_back();
    return line;
  }

  // Whether the first column counts up from 0 or 1.
  bool are_rows_numbered(const TopLine& first) const {
    Index seen = 0;
    const Index start = !first.cells.empty() && first.cells.front() == "0" ? 0 : 1;
    for (TextReader rows(reader_.section()); seen < checked_row_numbers && rows.next_line();) {
      const std::string_view line = rows.ahead();
      if (rows.line() < first.number || is_comment_line(line) || ends_row(line)) continue;
      const std::vector<std::string_view> cells = cells_of(line, first.separator);
      if (cells.empty() || cells.front() != std::to_string(start + seen++)) return false;
    }
    return true;
  }

  // What looks like a comment in a header is part of a name, if the row has as many cells then.
  static Index names_above(const TopLine& header, const TopLine& row) {
    const bool fits = header.separator != ' ' &&
                      count_of(cells_of(header.text, header.separator)) == row.count &&
                      header.text.size() < TextReader::lookahead;
    return fits ? row.count : header.count;
  }

  // Rows have labels if the header has no name for their first column, or that column is text.
  bool find_labels(const TopLine& header, const TopLine& row) {
    const auto take = [&](RowLabels labels, Index names, char separator) {
      dialect_.labels = labels;
      dialect_.names = names;
      dialect_.separator = separator;
      return true;
    };
    const Index names = names_above(header, row);
    if (header.has_empty_corner()) {
      if (header.cells[1].empty()) {
        doubt(header, "the second column has no name either, but was read as numbers.",
              "If it holds row labels too, save the table without them.");
      }
      return take(RowLabels::any, names - 1, header.separator);
    }
    const bool is_one_short = row.cells_after_label() == names &&
                              (header.separator == row.separator || header.count == 1);
    const bool is_quoted = header.text.starts_with('"') && !header.has_quoted_label();
    if (is_one_short && (row.is_aligned_under(header) || (is_quoted && row.has_quoted_label())))
      return take(RowLabels::any, names, row.separator);
    if (row.has_text_label() && (is_one_short || row.cells_after_label() == names - 1)) {
      if (!is_one_short && header.cells_that_are(CellKind::word) == 1 &&
          header.cells_that_are(CellKind::damaged) > 0) {
        doubt(header, "this line was taken for the header, though it could be a damaged row.",
              "If it is a row, write its cells as plain numbers or NaN, below a header.");
      }
      return take(RowLabels::words, row.cells_after_label(), row.separator);
    }

    // Whole numbers below one name too few are row numbers, unless the names could be a title.
    if (row.cells.size() < 2 || !std::ranges::all_of(row.cells[0], is_digit)) return false;
    if (!is_one_short && !row.is_aligned_under(header)) return false;
    const bool are_names =
        header.separator != ' ' || (is_quoted && names > 1) ||
        (std::ranges::all_of(header.cells, is_variable_name) && (names > 1 || header.text == "V1"));
    const bool is_numbered = are_rows_numbered(row);
    if (is_one_short && are_names && is_numbered) {
      // R calls columns V1, V2, ..., and pandas leaves a blank above the row numbers.
      const bool is_default =
          header.text.starts_with(' ') ||
          (header.text.size() > 1 && header.text[0] == 'V' && is_digit(header.text[1]));
      if (header.separator == ' ' && !is_quoted && !is_default) {
        doubt(header,
              "this line has one name too few, so the first column was skipped as row numbers.",
              "If the line is a title, start it with #. Otherwise save the table as CSV.");
      }
      return take(RowLabels::any, names, row.separator);
    }
    if (header.separator != row.separator) return false;
    if (are_names || is_numbered || row.cells[1].find('.') != std::string::npos) {
      doubt(header, "this line has no name for the first column, which was read as numbers.",
            "If those are row labels, save the table as CSV. If the line is a title, start it with "
            "#.");
    }
    return false;
  }

  void doubt(const TopLine& line, std::string_view what, std::string_view remedy) {
    dialect_.doubts.push_back(
        concat(reader_.section().name, ", line ", line.number, ": ", what, "\n  ", remedy));
  }

  TextReader reader_;
  std::vector<TopLine> above_;            // the lines above the first row
  std::optional<TopLine> first_comment_;  // of several cells, below those lines
  TextDialect dialect_;
};

}  // namespace

TextDialect find_dialect(const Section& section) { return DialectFinder(section).find(); }

std::string doubt_of_empty_row(const Section& section, Index line) {
  return concat(section.name, ", line ", line,
                ": this row has only empty cells, and was skipped like ",
                "any later one.\n  If its values are missing, write NaN for each: in pandas, ",
                "na_rep=\"NaN\". Else remove the line.");
}

}  // namespace einfold
