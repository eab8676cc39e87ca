#include "store/text_dialect.h"

#include <algorithm>

#include "base/scan.h"
#include "store/text_cells.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

using enum CellKind;

// A line of the header, or one of the first rows.
struct TopLine {
  Index line = 0;
  std::string text{};  // cut at the reader's lookahead
  char separator = ' ';
  std::vector<std::string> cells{""};  // of `text`, before any comment
  Index count = 0;                     // of the cells of the whole line

  Index count_of(CellKind kind) const {
    return std::ranges::count_if(
        cells, [&](const auto& cell) { return !cell.empty() && kind_of_cell(cell) == kind; });
  }
  bool has_empty_corner() const { return cells.size() > 1 && cells[0].empty(); }
  bool may_name(const TopLine& row) const { return count > 1 && separator == row.separator; }
  bool is_one_short_of(const TopLine& row) const {
    return row.count == count + 1 && (count == 1 || may_name(row));
  }

  // pandas and R print a table with blanks above its labels, and all lines equally long.
  bool is_aligned_under(const TopLine& header) const {
    const auto starts_letter = [](char byte) { return (byte & 0xC0) != 0x80; };
    return header.text.find_first_not_of(' ') > text.find_first_not_of("0123456789.") &&
           !text.starts_with(' ') &&
           std::ranges::count_if(text, starts_letter) ==
               std::ranges::count_if(header.text, starts_letter);
  }

  // Beside a word, "Na" and "24h" are names too, unless the columns have been named already.
  bool is_header_below(const TopLine& above) const {
    bool is_numbered = has_empty_corner();  // as by pandas, for columns without names
    for (size_t i = 1; i < cells.size(); ++i) is_numbered &= cells[i] == std::to_string(i - 1);
    return is_numbered || (count_of(word) > 0 && count_of(number) == 0 &&
                           (count_of(damaged) == 0 || !above.may_name(*this)));
  }
};

// Reads the rest of the line. In a row, blanks only align the cells, and no name holds a '#'.
Index count_cells(TextReader& reader, char separator, bool is_row) {
  for (Index count = 0, seen = 1;; ++seen) {
    const bool is_plain = separator == ' ' || (is_row && seen > 1);
    if (is_plain) reader.skip_blanks();
    const std::string_view ahead = reader.ahead();
    const std::string_view cell = (is_row && seen == 1 ? row_label : first_cell)(ahead, separator);
    if (is_plain ? !ends_row(cell) : !trim(cell).empty()) count = seen;
    if (ahead.empty() || (is_plain && seen > 1 && without_comment(cell) != cell)) return count;
    reader.skip(std::min(cell.size() + 1, ahead.size()));
  }
}

// Passes over comments and empty rows. At the end of the file, the line's number is 0.
TopLine next_top_line(TextReader& reader, const TopLine& above) {
  while (reader.next_line()) {
    TopLine top{reader.line(), std::string(reader.ahead()), separator_of(reader.ahead())};
    const std::string_view text = top.text;
    if (top.separator == ' ' && text.starts_with('\t')) top.separator = '\t';
    // A row label may hold a '#', and other separators than the table's.
    auto cells = cells_of(text, above.separator);
    const bool is_labelled = above.separator == ' '
                                 ? top.separator == ' ' && top.is_aligned_under(above)
                                 : cells.size() > 1 && kind_of_cell(cells[0]) == word &&
                                       kind_of_cell(cells[1]) != word &&
                                       cells[0].find(" # ") == std::string::npos;
    if (is_labelled) top.separator = above.separator;
    const size_t label = is_labelled ? row_label(text, top.separator).size() : 0;
    const size_t end = label + without_comment(text.substr(label)).size();
    cells = cells_of(text, top.separator);
    const bool starts_with_hash_name = ends_row(text) && cells.size() > 2 && !cells[1].empty();
    if (!starts_with_hash_name) cells = cells_of(text.substr(0, end), top.separator);
    if (end == TextReader::lookahead && cells.size() > 1) cells.pop_back();
    if (cells.empty() || is_comment_line(text)) continue;
    top.cells.assign(cells.begin(), cells.end());
    top.count = count_cells(reader, top.separator, top.count_of(number) > 0);
    return top;
  }
  return {};
}

// Whether the header has no name for the first column, and shows it as pandas or R does.
bool leaves_room_for_labels(const TopLine& header, const TopLine& row) {
  if (header.has_empty_corner()) return header.may_name(row) && row.count == header.count;
  const bool quotes_only_label = row.text.starts_with('"') &&
                                 std::ranges::count(row.text, '"') == 2 &&
                                 row.cells[0].find(',') == std::string::npos;
  return header.is_one_short_of(row) &&
         ((header.cells[0] == "V1" && header.separator == row.separator) ||
          row.is_aligned_under(header) || (header.text.starts_with('"') && quotes_only_label));
}

RowLabels labels_below(const TopLine& header, const TopLine& row) {
  if (header.has_empty_corner() || leaves_room_for_labels(header, row)) return RowLabels::any;
  const bool fits = row.count == header.count || header.is_one_short_of(row);
  const bool has_text = header.may_name(row) && kind_of_cell(row.cells[0]) == word;
  return fits && has_text && header.count_of(word) > 1 ? RowLabels::text : RowLabels::none;
}

}  // namespace

TextDialect find_dialect(const Section& section) {
  TextReader reader(section);
  TextDialect dialect;
  TopLine header;
  TopLine names;  // the header's last line of several cells
  TopLine row = next_top_line(reader, names);
  for (; row.is_header_below(names); row = next_top_line(reader, names)) {
    header = row;
    if (row.count > 1) names = row;
  }
  dialect.header_end = header.line;
  const auto doubt_if = [&](bool holds, std::string_view doubt) {
    if (holds) dialect.doubts.emplace(doubt, header.line);
  };
  // pandas puts the name of the labels on a line of its own, as it does a row of NaN.
  if (header.count == 1 && header.text.ends_with(names.separator) &&
      labels_below(names, row) != RowLabels::none) {
    doubt_if(names.separator != ' ', empty_row_doubt);
    header = names;
  }
  // Numbers such as years name the columns, if the next line's label cannot be data.
  if (!header.may_name(row) && labels_below(header, row) == RowLabels::none) {
    TopLine next = next_top_line(reader, row);
    const bool is_certain = kind_of_cell(next.cells[0]) == word || next.text.starts_with('"');
    if (leaves_room_for_labels(row, next) && (is_certain || next.cells[0] == "0")) {
      header = std::exchange(row, std::move(next));
      dialect.header_end = header.line;
      doubt_if(!is_certain && header.has_empty_corner(),
               " was skipped as the header, and the first column as row numbers.\n  If it is a "
               "row, write NaN in its empty cell. Else save the table without row numbers.");
    }
  }
  dialect.labels = labels_below(header, row);
  const bool has_labels = dialect.labels != RowLabels::none;
  dialect.separator = has_labels ? row.separator : separator_of(row.text);
  if (header.has_empty_corner()) dialect.separator = header.separator;

  // Words between spaces, or between other separators than the rows', may be a title.
  const bool may_be_title = header.count < 2 || header.text.find('#') != std::string::npos ||
                            (header.separator == ' ' && !header.text.starts_with('"')) ||
                            (header.separator != dialect.separator && row.count > 1);
  const bool names_labels = header.has_empty_corner() || (has_labels && header.count == row.count);
  if (!may_be_title) dialect.names = header.count - Index{names_labels};
  dialect.is_named = !may_be_title || (!has_labels && header.count == row.count);
  doubt_if(!has_labels && (header.is_one_short_of(row) || row.is_aligned_under(header)) &&
               std::ranges::all_of(row.cells[0], is_digit),
           ": this line has no name for the first column, which was read as numbers.\n  If those "
           "are row labels, save the table as CSV. If the line is a title, start it with #.");
  doubt_if(header.has_empty_corner() && header.cells[1].empty(),
           ": the second column has no name either, but was read as numbers.\n  If it holds row "
           "labels too, save the table without them.");
  return dialect;
}

}  // namespace einfold
