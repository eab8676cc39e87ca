// The system's zlib, loaded when the first compressed file needs it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace einfold {

// Continues a CRC-32, which starts as 0. Nothing where there is no zlib.
std::optional<std::uint32_t> continue_crc(std::uint32_t crc, std::span<const char> bytes);

class Inflater {
 public:
  // For gzip's format, or else for bare deflated data. Errors name `source`.
  Inflater(bool gzip, std::string source);
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater();

  // Shortens both by what it has used. True if that ended a stream; the next call starts another.
  bool inflate(std::span<const char>& input, std::span<char>& output);

  // zlib's z_stream, whose layout is part of its ABI. With this, a build needs no header.
  struct Stream {
    const char* next_in;
    unsigned avail_in;
    unsigned long total_in;
    char* next_out;
    unsigned avail_out;
    unsigned long total_out;
    const char* message;
    void *state, *allocate, *release, *opaque;
    int data_type;
    unsigned long adler, reserved;
  };

 private:
  std::string source_;
  Stream stream_{};
};

}  // namespace einfold
