#include "store/text_reader.h"

#include <algorithm>

#include "base/scan.h"

namespace einfold {
namespace {

constexpr Index refill_bytes = 16 * KiB;  // even, for UTF-16

}  // namespace

void TextReader::append_utf16(std::string_view bytes) {
  const size_t high_byte = encoding_ == Encoding::little ? 1 : 0;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    char32_t code = (static_cast<unsigned char>(bytes[i + high_byte]) * 256U) +
                    static_cast<unsigned char>(bytes[i + 1 - high_byte]);
    const char32_t high = std::exchange(high_surrogate_, 0);
    if (high != 0 && code / 0x400 == 0xDC00 / 0x400) {
      code = 0x10000 + ((high % 0x400) * 0x400) + (code % 0x400);
    } else if (high != 0) {
      text_ += "\uFFFD";
    }
    if (code / 0x400 == 0xD800 / 0x400) {
      high_surrogate_ = code;
    } else {
      text_ += encode_utf8(code);
    }
  }
  if (bytes.size() % 2 == 1) text_ += "\uFFFD";
}

bool TextReader::refill() {
  const std::string piece = stream_.read(refill_bytes);
  if (piece.empty()) return false;
  std::string_view bytes = piece;
  if (encoding_ == Encoding::unknown) {
    encoding_ = Encoding::utf8;
    if (take_prefix(bytes, "\xFF\xFE")) {
      encoding_ = Encoding::little;
    } else if (take_prefix(bytes, "\xFE\xFF")) {
      encoding_ = Encoding::big;
    } else {
      bytes = without_byte_order_mark(bytes);
    }
  }
  text_.erase(0, std::exchange(at_, 0));
  if (encoding_ == Encoding::utf8) {
    text_ += bytes;
  } else {
    append_utf16(bytes);
  }
  return true;
}

void TextReader::find_line_end() {
  const auto is_end = [](char letter) { return letter == '\n' || letter == '\r'; };
  line_end_ = std::find_if(text_.begin() + at_, text_.end(), is_end) - text_.begin();
}

bool TextReader::next_line() {
  const auto has_more = [&] {
    while (at_ == text_.size()) {
      if (!refill()) return false;
    }
    return true;
  };
  if (line_ > 0) {
    for (at_ = line_end_; at_ == text_.size(); at_ = line_end_) {
      if (!refill()) return false;
      find_line_end();
    }
    const char ending = text_[at_++];
    if (ending == '\r' && has_more() && text_[at_] == '\n') ++at_;
  }
  const bool found = has_more();
  find_line_end();
  if (found) ++line_;
  return found;
}

std::string_view TextReader::ahead() {
  while (line_end_ == text_.size() && line_end_ - at_ < lookahead && refill()) find_line_end();
  return std::string_view(text_).substr(at_, std::min(line_end_ - at_, lookahead));
}

TextReader::Blanks TextReader::skip_blanks() {
  for (Blanks blanks;;) {
    const std::string_view text = ahead();
    for (const char letter : text) {
      if (letter != ' ' && letter != '\t') return blanks;
      ++(letter == ' ' ? blanks.spaces : blanks.tabs);
      ++at_;
    }
    if (text.empty()) return blanks;
  }
}

std::string read_as_utf8(const std::string& path) {
  const File file = File::open(path);
  check_text_size(file);
  std::string text;
  text.reserve(file.size());
  for (TextReader reader(Section::whole(file)); reader.next_line();) {
    if (reader.line() > 1) text += '\n';
    for (std::string_view piece; !(piece = reader.ahead()).empty(); reader.skip(piece.size())) {
      text += piece;
    }
  }
  return text;
}

}  // namespace einfold
