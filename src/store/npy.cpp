#include "store/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <set>

#include "base/errors.h"

namespace einfold {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr Index max_header_bytes = MiB;
constexpr Index header_alignment = 64;
constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';

// Such as "f8". NumPy has no bfloat16.
std::string type_code(DType dtype) {
  constexpr std::string_view letters = "buifc";
  return concat(letters[static_cast<size_t>(kind_of(dtype))], size_of(dtype));
}

class DictionaryParser {
 public:
  DictionaryParser(std::string_view text, std::string_view source) : rest_(text), source_(source) {}

  NpyHeader parse() {
    std::set<std::string_view> seen;
    expect("{");
    while (!take("}")) {
      const std::string_view key = quoted();
      expect(":");
      read_value(key);
      seen.insert(key);
      if (!take(",") && !rest_.starts_with("}")) fail("',' or '}'");
    }
    if (seen.size() != 3) fail("the keys 'descr', 'fortran_order' and 'shape'");
    return header_;
  }

 private:
  [[noreturn]] void fail(std::string_view expected) const {
    fail_value(source_, " has a damaged .npy header: expected ", expected, ".");
  }

  bool take(std::string_view word) {
    rest_ = trim(rest_);
    const bool found = rest_.starts_with(word);
    if (found) rest_.remove_prefix(word.size());
    return found;
  }

  void expect(std::string_view word) {
    if (!take(word)) fail(concat("'", word, "'"));
  }

  std::string_view quoted() {
    take("u");  // Python 2
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    if (text.size() == rest_.size()) fail("a closing quote");
    rest_.remove_prefix(text.size() + 1);
    return text;
  }

  void read_value(std::string_view key) {
    if (key == "descr") {
      read_type();
    } else if (key == "shape") {
      read_shape();
    } else if (key == "fortran_order") {
      header_.fortran_order = take("True");
      if (!header_.fortran_order) expect("False");
    } else {
      fail("only the keys 'descr', 'fortran_order' and 'shape'");
    }
  }

  void read_type() {
    if (take("[")) {
      fail_type(source_, " holds records with named fields. Save the one field that you need.");
    }
    std::string_view code = quoted();
    if (code.find_first_of("<>|=") == 0) {
      header_.swapped = code.front() == (native_order == '<' ? '>' : '<');
      code.remove_prefix(1);
    }
    if (code.starts_with("O")) {
      fail_type(source_, " holds pickled Python objects, which einfold never loads. Save it as an ",
                "array of numbers.");
    }
    for (int i = 0; i < dtype_count; ++i) {
      header_.dtype = static_cast<DType>(i);
      if (type_code(header_.dtype) == code) return;
    }
    fail_type(source_, " has the element type '", code.substr(0, 20),
              "', which is not supported. Save it as bool, integers, or real or complex floats of ",
              "at most double precision.");
  }

  void read_shape() {
    header_.shape.clear();
    expect("(");
    while (!take(")")) {
      Index extent = 0;
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), extent);
      if (error != std::errc{} || extent < 0) fail("an extent");
      rest_ = {end, rest_.end()};
      header_.shape.push_back(extent);
      take("L");  // Python 2
      if (!take(",") && !rest_.starts_with(")")) fail("',' or ')'");
    }
  }

  std::string_view rest_;
  std::string_view source_;
  NpyHeader header_;
};

}  // namespace

std::vector<Index> NpyHeader::strides() const {
  if (!fortran_order) return c_order_strides(shape);
  std::vector<Index> reversed = c_order_strides(std::vector(shape.rbegin(), shape.rend()));
  std::ranges::reverse(reversed);
  return reversed;
}

NpyHeader parse_npy_dictionary(std::string_view text, std::string_view source) {
  return DictionaryParser(text, source).parse();
}

NpyHeader read_npy_header(const File& file) {
  const Index size = file.size();
  std::string start(12, '\0');
  file.read(start.data(), std::min<Index>(size, count_of(start)), 0);
  if (start.starts_with("PK")) {
    fail_value(file.name(), " is a .npz or zip archive. Unzip it, and name the .npy file inside.");
  }
  if (!start.starts_with(magic)) {
    fail_value(file.name(), " is not a .npy file. Write the array with numpy.save.");
  }
  const auto byte = [&](Index at) { return Index{static_cast<unsigned char>(start[at])}; };
  if (byte(6) < 1 || byte(6) > 3) {
    fail_value(file.name(), " is in version ", byte(6), " of the .npy format; 1 to 3 can be read.");
  }
  const Index text_offset = byte(6) == 1 ? 10 : 12;
  Index length = 0;
  for (Index at = text_offset - 1; at >= 8; --at) length = (length * 256) + byte(at);
  if (length > max_header_bytes || text_offset + length > size) {
    fail_value(file.name(), " has a damaged .npy header: it claims ", length,
               " bytes, in a file of ", size, ". The limit is ", format_bytes(max_header_bytes),
               ".");
  }
  std::string text(length, '\0');
  file.read(text.data(), length, text_offset);

  NpyHeader header = parse_npy_dictionary(text, file.name());
  header.data_offset = text_offset + length;
  const Index bytes = checked_volume(header.shape, size_of(header.dtype), file.name());
  if (header.data_offset + bytes > size) {
    fail_value(file.name(), " is truncated: its header promises ", bytes, " bytes of ",
               name_of(header.dtype), " with shape ", format_shape(header.shape), ", but ",
               size - header.data_offset, " follow. Copy or write it again.");
  }
  return header;
}

std::string format_npy_header(DType dtype, const std::vector<Index>& shape) {
  if (dtype == DType::bfloat16) fail_type("a .npy file cannot hold bfloat16. Use --dtype float32.");
  std::string text =
      concat("{'descr': '", size_of(dtype) == 1 ? '|' : native_order, type_code(dtype),
             "', 'fortran_order': False, 'shape': ", format_shape(shape), ", }");
  constexpr Index text_offset = 10;
  text.resize(round_up(text_offset + count_of(text) + 1, header_alignment) - text_offset - 1, ' ');
  text += '\n';
  return concat(magic, '\1', '\0', static_cast<char>(text.size() % 256),
                static_cast<char>(text.size() / 256), text);
}

}  // namespace einfold
