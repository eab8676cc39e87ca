#include "store/byte_stream.h"

#include <algorithm>
#include <cstring>

#include "base/errors.h"

namespace einfold {
namespace {

// Deflate can code 258 bytes in 2 bits, and no more.
constexpr Index best_compression = 1032;

// The first read is small, since often only a header is wanted.
constexpr Index first_fetch_bytes = 4 * KiB;
constexpr Index fetch_bytes = 64 * KiB;

}  // namespace

Index Section::most_bytes() const {
  if (packing == Packing::plain) return size;
  return std::min(size, size_limit / best_compression) * best_compression;
}

ByteStream::ByteStream(Section section) : section_(std::move(section)) {
  if (section_.packing == Packing::plain) return;
  inflater_.emplace(section_.packing == Packing::gzip, section_.name);
}

void ByteStream::fetch() {
  buffer_.resize(
      std::min(fetched_ == 0 ? first_fetch_bytes : fetch_bytes, section_.size - fetched_));
  section_.file->read(buffer_.data(), count_of(buffer_), section_.offset + fetched_);
  fetched_ += count_of(buffer_);
  unused_ = buffer_;
}

Index ByteStream::read(char* target, Index bytes) {
  std::span<char> room(target, bytes);
  while (!room.empty()) {
    if (unused_.empty()) fetch();
    const bool starved = unused_.empty();
    if (starved && (!inflater_ || between_streams_)) break;
    const size_t before = room.size();
    if (inflater_) {
      between_streams_ = inflater_->inflate(unused_, room);
    } else {
      const size_t piece = std::min(room.size(), unused_.size());
      std::memcpy(room.data(), unused_.data(), piece);
      room = room.subspan(piece);
      unused_ = unused_.subspan(piece);
    }
    if (starved && !between_streams_ && room.size() == before) {
      fail_value(section_.name, " is truncated: its compressed data stops short. ",
                 "Copy or write it again.");
    }
  }
  const Index got = bytes - static_cast<Index>(room.size());
  if (section_.crc && got > 0) crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(target), got);
  if (got < bytes && section_.crc && crc_ != section_.crc) {
    fail_value(section_.name, " is damaged: its checksum (CRC) does not match. ",
               "Copy or write it again.");
  }
  return got;
}

std::string ByteStream::read(Index bytes) {
  std::string text(bytes, '\0');
  text.resize(read(text.data(), bytes));
  return text;
}

void ByteStream::finish() {
  std::string piece(fetch_bytes, '\0');
  for (Index got = fetch_bytes; got == fetch_bytes;) got = read(piece.data(), fetch_bytes);
}

}  // namespace einfold
