// A part of a file read from front to back, and inflated on the way if it is compressed.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "store/file.h"
#include "store/inflater.h"

namespace einfold {

enum class Packing : std::uint8_t { plain, deflate, gzip };

struct Section {
  const File* file;
  std::string name;  // for errors
  Index offset = 0;
  Index size = 0;
  Packing packing = Packing::plain;
  std::optional<std::uint32_t> crc{};  // of the decompressed bytes

  static Section whole(const File& file) { return {&file, file.name(), 0, file.size()}; }

  // An upper bound on the section's size once it is decompressed.
  Index most_bytes() const;
};

class ByteStream {
 public:
  explicit ByteStream(Section section);

  const Section& section() const { return section_; }

  // Gives fewer than `bytes` only at the end, where the checksum is compared.
  Index read(char* target, Index bytes);
  std::string read(Index bytes);

  // Reads the rest, for its checksum.
  void finish();

 private:
  void fetch();

  Section section_;
  std::optional<Inflater> inflater_;
  std::string buffer_;
  std::span<const char> unused_;  // of the buffer
  Index fetched_ = 0;
  bool between_streams_ = false;
  std::uint32_t crc_ = 0;
};

}  // namespace einfold
