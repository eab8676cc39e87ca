#include "store/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <set>

#include "base/errors.h"
#include "base/scan.h"

namespace einfold {
namespace {

constexpr Index max_header_bytes = MiB;
constexpr Index header_alignment = 64;

// Verifying a member that is read in place takes an extra pass, so only small ones are verified.
constexpr Index most_verified_bytes = 64 * MiB;

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';

// Such as "f8". NumPy has no bfloat16.
std::string type_code(DType dtype) {
  constexpr std::string_view letters = "buifc";
  return concat(letters[static_cast<size_t>(kind_of(dtype))], size_of(dtype));
}

class DictionaryParser {
 public:
  DictionaryParser(std::string_view text, std::string_view source) : rest_(text), source_(source) {}

  ArrayLayout parse() {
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
    return take_prefix(rest_, word);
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
    fail_type(source_, " has the element type ", excerpt(code),
              ", which is not supported. Save it as bool, integers, or real or complex floats of ",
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
  ArrayLayout header_;
};

[[noreturn]] void refuse_truncated(std::string_view source, const ArrayLayout& layout,
                                   Index found) {
  fail_value(source, " is truncated: its header promises ", layout.bytes(source), " bytes of ",
             name_of(layout.dtype), " with shape ", format_shape(layout.shape), ", but ", found,
             " follow. Copy or write it again.");
}

// The data's offset is from the start of the stream.
ArrayLayout read_header(ByteStream& stream, Index size) {
  const std::string& source = stream.section().name;
  std::string start = stream.read(10);
  if (!start.starts_with(npy_magic)) {
    fail_value(source, " is not a .npy file. Write the array with numpy.save.");
  }
  if (start.size() > 6 && start[6] != 1) start += stream.read(2);
  start.resize(12);
  const auto byte = [&](Index at) { return Index{static_cast<unsigned char>(start[at])}; };
  if (byte(6) < 1 || byte(6) > 3) {
    fail_value(source, " is in version ", byte(6), " of the .npy format; 1 to 3 can be read.");
  }
  const Index text_offset = byte(6) == 1 ? 10 : 12;
  Index length = 0;
  for (Index at = text_offset - 1; at >= 8; --at) length = (length * 256) + byte(at);
  if (length > max_header_bytes || text_offset + length > size) {
    fail_value(source, " has a damaged .npy header: it claims ", length, " bytes, in a file of ",
               size, ". The limit is ", format_bytes(max_header_bytes), ".");
  }
  ArrayLayout layout = parse_npy_dictionary(stream.read(length), source);
  layout.data_offset = text_offset + length;
  const Index rest = size - layout.data_offset;
  if (layout.bytes(source) > rest) refuse_truncated(source, layout, rest);
  return layout;
}

void inflate_data(const Section& section, const ArrayLayout& layout, const DecodedFile& target) {
  ByteStream stream(section);
  stream.read(layout.data_offset);
  std::string piece(std::min(decoding_bytes, target.bytes), '\0');
  for (Index done = 0; done < target.bytes;) {
    const Index got = stream.read(piece.data(), std::min(decoding_bytes, target.bytes - done));
    if (got == 0) refuse_truncated(section.name, layout, done);
    target.write(piece.data(), got, done);
    done += got;
  }
  stream.finish();
}

}  // namespace

NpyHeader parse_npy_dictionary(std::string_view text, std::string_view source) {
  return DictionaryParser(text, source).parse();
}

NpyHeader read_npy_header(const File& file) { return find_npy(Section::whole(file)).layout; }

FoundArray find_npy(const Section& section, Index most_bytes) {
  ByteStream stream(section);
  FoundArray found{read_header(stream, std::min(most_bytes, section.most_bytes()))};
  if (section.packing != Packing::plain) {
    found.decode = [section, layout = found.layout](const DecodedFile& target) {
      inflate_data(section, layout, target);
    };
    return found;
  }
  found.layout.data_offset += section.offset;
  if (section.crc && section.size <= most_verified_bytes) {
    found.verify = [section] { ByteStream(section).finish(); };
  }
  return found;
}

std::string format_npy_header(DType dtype, const std::vector<Index>& shape) {
  if (dtype == DType::bfloat16) fail_type("a .npy file cannot hold bfloat16. Use --dtype float32.");
  std::string text =
      concat("{'descr': '", size_of(dtype) == 1 ? '|' : native_order, type_code(dtype),
             "', 'fortran_order': False, 'shape': ", format_shape(shape), ", }");
  constexpr Index text_offset = 10;
  text.resize(round_up(text_offset + count_of(text) + 1, header_alignment) - text_offset - 1, ' ');
  text += '\n';
  return concat(npy_magic, '\1', '\0', static_cast<char>(text.size() % 256),
                static_cast<char>(text.size() / 256), text);
}

}  // namespace einfold
