// Decompresses a stream piece by piece, with zlib.
#pragma once

#define ZLIB_CONST
#include <zlib.h>

#include <span>
#include <string>

namespace einfold {

class Inflater {
 public:
  // For gzip's format, or else for bare deflated data. Errors name `source`.
  Inflater(bool gzip, std::string source);
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater();

  // Advances both spans past what was used. True at a stream's end; the next call starts another.
  bool inflate(std::span<const char>& input, std::span<char>& output);

 private:
  std::string source_;
  z_stream stream_{};
};

}  // namespace einfold
