// Overlap that addresses and paths do not show: a file, and any number of memory maps of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/span.h"
#include "runtime/tensors.h"

namespace einfold {

// A range of host memory, a whole file, or neither.
struct ByteRegion {
  const std::byte* memory = nullptr;
  Index bytes = 0;
  std::optional<FileId> file{};

  static ByteRegion at(const void* data, const Reach& span) {
    if (data == nullptr) return {};
    return {static_cast<const std::byte*>(data) + span.low, span.high - span.low};
  }
  static ByteRegion of(const Storage& storage, const Reach& span);
  static ByteRegion of(const Tensor& tensor);
};

// The regions that change, by way of a file, when one region is written. The test may read a few
// bytes of two regions that are both in memory, so it is for runs and not for planning.
class Aliases {
 public:
  explicit Aliases(const ByteRegion& written) : written_(written) {}

  bool include(const ByteRegion& other) {
    if (written_.file || other.file) return share_a_file(other);
    // All addresses of one byte of a file have the same offset in their page.
    const Index shift = offset_in_page(written_.memory, other.memory);
    return (shift < written_.bytes || least_page_bytes - shift < other.bytes) &&
           may_be_maps(other) && share_a_file(other);
  }

 private:
  static constexpr Index least_page_bytes = 4 * KiB;

  struct Mapping {
    Span addresses;
    Index offset;
    bool is_shared;
    FileId file;
    std::string path;
  };
  struct FileRange {
    FileId file;
    Span bytes;
  };

  static Index offset_in_page(const std::byte* origin, const std::byte* address) {
    return static_cast<Index>(
        (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(origin)) %
        least_page_bytes);
  }
  static bool may_share_a_page(const ByteRegion& first, const ByteRegion& second);
  static std::vector<Mapping> read_mappings();

  bool may_be_maps(const ByteRegion& other) const;
  bool share_a_file(const ByteRegion& other);
  std::vector<FileRange> ranges_of(const ByteRegion& region, bool is_written);

  ByteRegion written_;
  std::optional<std::vector<FileRange>> written_ranges_;
  std::optional<std::vector<Mapping>> mappings_;
};

// Whether `result` maps a file that holds `other`, at addresses of its own. A store never counts,
// since factorizations work on its copy.
bool maps_file_of(const Tensor& result, const Tensor& other);

}  // namespace einfold
