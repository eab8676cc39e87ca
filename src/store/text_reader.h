// Lines of text in UTF-8 or UTF-16, with any line ends. Even a long line takes only a few KiB.
#pragma once

#include <iconv.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/errors.h"
#include "store/byte_stream.h"

namespace einfold {

class TextReader {
 public:
  static constexpr size_t lookahead = 4096;

  explicit TextReader(const Section& section) : stream_(section) {}

  // Moves to the start of the next line, or at first to the first. False if there is none.
  bool next_line();

  // The rest of the line in UTF-8, or its first `lookahead` bytes. Valid until the next call.
  std::string_view ahead();
  void skip(size_t bytes) { at_ += bytes; }

  struct Blanks {
    Index tabs = 0;
    Index spaces = 0;
  };
  Blanks skip_blanks();

  const Section& section() const { return stream_.section(); }
  Index line() const { return line_; }

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    fail_value(section().name, ", line ", line_, parts...);
  }

 private:
  bool refill();
  void append_utf16(std::string_view bytes);
  void find_line_end();

  ByteStream stream_;
  bool has_begun_ = false;
  std::unique_ptr<void, int (*)(iconv_t)> utf16_{nullptr, iconv_close};  // null for UTF-8
  std::string undecoded_;
  std::string text_;
  size_t at_ = 0;
  size_t line_end_ = 0;  // or the end of text_
  Index line_ = 0;
};

// All of a small file, such as a network, with '\n' between its lines.
std::string read_as_utf8(const std::string& path);

}  // namespace einfold
