// An array as a file holds it, whatever the format.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "store/file.h"

namespace einfold {

struct SparseSource;

struct ArrayLayout {
  DType dtype = DType::float64;
  std::vector<Index> shape{};
  bool fortran_order = false;
  bool swapped = false;   // its byte order is not this machine's
  Index data_offset = 0;  // of an array that is read in place

  std::vector<Index> strides() const;

  // Throws, naming `source`, past the limits on dimensions and size.
  Index bytes(std::string_view source) const;
};

std::vector<Index> without_ones(std::vector<Index> shape);

[[noreturn]] void refuse_changed(std::string_view source, const ArrayLayout& now);

// What decoding an input may use.
struct Decoding {
  std::string scratch{};  // empty for the system's temporary folder
  Index host_budget = size_limit;
  std::function<bool()> should_stop{};
};

// Room for the elements of a decoded array. It starts as zeros.
struct DecodedFile {
  const File& file;
  Index offset;
  Index bytes;
  const Decoding& decoding;
  mutable std::chrono::steady_clock::time_point next_poll{};

  void read(void* target, Index count, Index at) const { file.read(target, count, offset + at); }

  // Throws if the caller has asked to stop.
  void write(const void* source, Index count, Index at) const;
};

// Decoders work in pieces of about this size.
inline constexpr Index decoding_bytes = 128 * KiB;

// An array's layout, and how to decode it. The File in which it was found must outlive this.
struct FoundArray {
  ArrayLayout layout;
  std::function<void(const DecodedFile&)> decode{};  // none if the array is read in place
  std::function<void()> verify{};                    // compares a checksum, if there is one

  // Text has only rows and columns, so a single row or column may mean a vector or a matrix.
  std::optional<std::vector<Index>> text_shape{};

  // Warnings, each with a remedy, where the file could also mean something else.
  std::vector<std::string> doubts{};

  // Other arrays may be added to the file during a run, so a new modification time proves nothing.
  bool file_may_grow = false;

  // Set for a list of entries, which is neither read in place nor decoded.
  std::shared_ptr<const SparseSource> sparse{};
};

}  // namespace einfold
