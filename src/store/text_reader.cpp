#include "store/text_reader.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/scan.h"

namespace einfold {
namespace {

constexpr Index refill_bytes = 16 * KiB;  // even, for UTF-16
constexpr std::string_view replacement_character = "\uFFFD";

}  // namespace

void TextReader::append_utf16(std::string_view bytes) {
  undecoded_ += bytes;
  std::string decoded(2 * undecoded_.size(), '\0');
  char* in = undecoded_.data();
  char* out = decoded.data();
  size_t in_left = undecoded_.size();
  size_t out_left = decoded.size();
  // A lone surrogate stops the conversion. The half of a pair that ends `bytes` is kept for later.
  while (iconv(utf16_.get(), &in, &in_left, &out, &out_left) != 0 && errno == EILSEQ) {
    out = std::ranges::copy(replacement_character, out).out;
    out_left -= replacement_character.size();
    in += 2;
    in_left -= 2;
  }
  text_.append(decoded.data(), out);
  undecoded_.erase(0, undecoded_.size() - in_left);
  if (bytes.size() % 2 == 1) text_ += replacement_character;
}

bool TextReader::refill() {
  const std::string piece = stream_.read(refill_bytes);
  if (piece.empty()) return false;
  const bool is_first = !std::exchange(has_begun_, true);
  if (is_first && (piece.starts_with("\xFF\xFE") || piece.starts_with("\xFE\xFF"))) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
      fail_setup(section().name, " is in UTF-16, which this system's iconv cannot convert (",
                 system_reason(), ").\n  Save the file as UTF-8.");
    }
    utf16_.reset(converter);
  }
  text_.erase(0, std::exchange(at_, 0));
  if (utf16_) {
    append_utf16(piece);
  } else {
    text_ += is_first ? without_byte_order_mark(piece) : piece;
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
