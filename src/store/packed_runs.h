// Ways to copy the runs of a packed tensor's data from or to a dense buffer.
#pragma once

#include <array>
#include <cstring>
#include <utility>

#include "base/span.h"
#include "store/storage.h"

namespace einfold {

// This many neighbours fill a cache line or more.
inline constexpr Index line_elements = 16;

// Elements that follow each other along the data's last axis.
struct DataRun {
  Index offset;  // in the data
  Index count;
  Index position;  // in the buffer, as is the stride
  Index stride;
};

// Copies runs between the data's type, at some address, and the buffer.
class RunCopier {
 public:
  RunCopier(DType stored, DType dense, std::byte* buffer, bool writing)
      : convert_(writing ? cpu::row_converter(dense, stored) : cpu::row_converter(stored, dense)),
        buffer_(buffer),
        dense_size_(size_of(dense)),
        writing_(writing) {}

  void operator()(const DataRun& run, std::byte* data, Index data_stride) const {
    std::byte* dense = buffer_ + (run.position * dense_size_);
    writing_ ? convert_(dense, run.stride, data, data_stride, run.count)
             : convert_(data, data_stride, dense, run.stride, run.count);
  }

 private:
  cpu::RowConverter convert_;
  std::byte* buffer_;
  Index dense_size_;
  bool writing_;
};

// Copies runs between data in memory and a buffer of the same type. A short run is mostly a wait
// for its cache line, so each is fetched some runs before it is copied.
template <size_t Bytes>
class RunQueue {
 public:
  RunQueue(std::byte* data, std::byte* buffer, bool writing)
      : data_(reinterpret_cast<Element*>(data)),
        buffer_(reinterpret_cast<Element*>(buffer)),
        writing_(writing) {}

  void operator()(const DataRun& run) {
    __builtin_prefetch(data_ + run.offset);
    __builtin_prefetch(data_ + run.offset + run.count - 1);
    DataRun& oldest = runs_[next_++ % runs_.size()];
    copy(oldest);
    oldest = run;
  }

  void flush() {
    for (DataRun& run : runs_) copy(std::exchange(run, {}));
  }

 private:
  using Element = std::array<std::byte, Bytes>;

  void copy(const DataRun& run) const {
    Element* data = data_ + run.offset;
    Element* dense = buffer_ + run.position;
    const auto [offset, count, position, stride] = run;
    if (stride == 1 && count > line_elements) {
      std::memcpy(writing_ ? data : dense, writing_ ? dense : data, count * Bytes);
    } else if (writing_) {
      for (Index i = 0; i < count; ++i) data[i] = dense[i * stride];
    } else {
      for (Index i = 0; i < count; ++i) dense[i * stride] = data[i];
    }
  }

  Element* data_;
  Element* buffer_;
  bool writing_;
  size_t next_ = 0;
  std::array<DataRun, 32> runs_{};
};

// Gathers neighbouring runs into one access to a file or a GPU. It lives on the stack, which no
// budget counts.
class RunWindow {
 public:
  RunWindow(const Storage& data, DType dtype, Index data_stride, RunCopier copier, bool writing)
      : data_(data),
        dtype_(dtype),
        size_(size_of(dtype)),
        data_stride_(data_stride),
        copier_(copier),
        writing_(writing) {}

  void operator()(DataRun run) {
    const Index room = std::ssize(bytes_) / size_;
    while (run.count > 0) {
      const Index count = std::min(run.count, room);
      if (!takes(run.offset, run.offset + count, room)) flush();
      if (count_ == 0) span_ = {run.offset, run.offset};
      span_.end = std::max(span_.end, run.offset + count);
      runs_.at(count_++) = {run.offset, count, run.position, run.stride};
      run = {run.offset + (count * data_stride_), run.count - count,
             run.position + (count * run.stride), run.stride};
    }
  }

  void flush() {
    if (count_ == 0) return;
    const StoredTile tile(data_, span_.begin * size_, dtype_, dtype_,
                          {{span_.size(), data_stride_, 0, 1}});
    if (!writing_) tile.read(0, span_.size(), bytes_.data());
    for (const DataRun& run : std::span(runs_).first(std::exchange(count_, 0)))
      copier_(run, bytes_.data() + ((run.offset - span_.begin) * size_), 1);
    if (writing_) tile.write(0, span_.size(), bytes_.data());
  }

 private:
  // To read this much of a gap costs about as much as one more system call.
  static constexpr Index gap_bytes = 8 * KiB;

  // The gaps of a write belong to other tiles.
  bool takes(Index begin, Index end, Index room) const {
    if (data_stride_ != 1 || count_ == runs_.size() || end - span_.begin > room) return false;
    return writing_ ? begin == span_.end
                    : begin >= span_.begin && (begin - span_.end) * size_ <= gap_bytes;
  }

  const Storage& data_;
  DType dtype_;
  Index size_;
  Index data_stride_;
  RunCopier copier_;
  bool writing_;
  Span span_{};
  size_t count_ = 0;
  std::array<DataRun, 1024> runs_;
  alignas(64) std::array<std::byte, 128 * KiB> bytes_;
};

}  // namespace einfold
