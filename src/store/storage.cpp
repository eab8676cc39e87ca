#include "store/storage.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/stream_copy.h"
#include "store/gpu_relay.h"
#include "store/packed_array.h"
#include "store/sparse/sparse_array.h"

namespace einfold {
namespace {

// Rows that are strided or converted pass through a buffer of this size on the stack.
constexpr Index span_bytes = 32 * KiB;

// Mapping a part of a file costs about as much as writing this many elements one at a time.
constexpr Index least_mapped_elements = 16;
constexpr Index mapped_bytes = MiB;

}  // namespace

StoredTile::StoredTile(const Storage& storage, Index byte_offset, DType stored, DType dense,
                       Axes axes)
    : storage_(storage),
      byte_offset_(byte_offset),
      stored_(stored),
      dense_(dense),
      stored_size_(size_of(stored)),
      dense_size_(size_of(dense)),
      swap_unit_(storage.swapped ? stored_size_ / (kind_of(stored) == Kind::complex ? 2 : 1) : 1),
      verbatim_(stored == dense && swap_unit_ == 1 && (axes.empty() || axes.front().a == 1)),
      axes_(axes.empty() ? Axes{{1, 1, 0, 1}} : std::move(axes)),
      to_dense_(cpu::row_converter(stored, dense)),
      to_stored_(cpu::row_converter(dense, stored)) {}

void StoredTile::read(Index begin, Index end, std::byte* dense) const {
  if (storage_.packed != nullptr) {
    const Index first = (storage_.file_offset + byte_offset_) / stored_size_;
    return storage_.packed->copy_range({{.a = first}, axes_}, {begin, end}, dense_, dense, false);
  }
  if (storage_.where().is_gpu())
    return relay({storage_, byte_offset_, axes_, stored_, dense_}, {begin, end}, dense, false);
  if (storage_.sparse != nullptr) {
    std::memset(dense, 0, (end - begin) * dense_size_);
    SparseArray::Cursor cursor(*storage_.sparse);
    const Index first = (storage_.file_offset + byte_offset_) / stored_size_;
    return for_each_row(axes_, begin, end, [&](Offsets at, Index count) {
      cursor.for_each_in_row(first + at.a, axes_.front().a, count, [&](Index i, auto* value) {
        to_dense_(value, 1, dense + (i * dense_size_), 1, 1);
      });
      dense += count * dense_size_;
    });
  }
  for_each_row(axes_, begin, end, [&](Offsets at, Index count) {
    read_row(byte_offset_ + (at.a * stored_size_), count, dense);
    dense += count * dense_size_;
  });
  if (storage_.file != nullptr) storage_.file->check_unchanged();
}

void StoredTile::write(Index begin, Index end, const std::byte* dense) const {
  // NOLINTNEXTLINE(*-const-cast): it is only read when writing.
  auto* source = const_cast<std::byte*>(dense);
  if (storage_.packed != nullptr) {
    const Index first = (storage_.file_offset + byte_offset_) / stored_size_;
    return storage_.packed->copy_range({{.a = first}, axes_}, {begin, end}, dense_, source, true);
  }
  if (storage_.where().is_gpu())
    return relay({storage_, byte_offset_, axes_, stored_, dense_}, {begin, end}, source, true);
  for_each_row(axes_, begin, end, [&](Offsets at, Index count) {
    write_row(byte_offset_ + (at.a * stored_size_), count, dense);
    dense += count * dense_size_;
  });
}

void StoredTile::read_row(Index offset, Index count, std::byte* dense) const {
  const Index stride = axes_.front().a;
  if (storage_.in_host_memory())
    return to_dense_(storage_.memory + offset, stride, dense, 1, count);
  offset += storage_.file_offset;
  if (verbatim_) return storage_.file->read(dense, count * stored_size_, offset);

  // One read covers as many elements as fit the buffer, with the gaps between them.
  std::array<std::byte, span_bytes> span;
  const Index per_read =
      stride == 0 ? count : ceil_div(span_bytes / stored_size_, std::abs(stride));
  for (Index first = 0; first < count; first += per_read) {
    const Index length = std::min(per_read, count - first);
    Reach reach;
    reach.extend(length, stride);
    const Index bytes = (reach.high - reach.low + 1) * stored_size_;
    storage_.file->read(span.data(), bytes,
                        offset + (((first * stride) + reach.low) * stored_size_));
    for (Index at = 0; swap_unit_ > 1 && at < bytes; at += swap_unit_) {
      std::reverse(span.data() + at, span.data() + at + swap_unit_);
    }
    to_dense_(span.data() - (reach.low * stored_size_), stride, dense + (first * dense_size_), 1,
              length);
  }
}

// Only a scratch file: the pages of another may be shared with ranks on other nodes.
Index StoredTile::write_mapped(Index offset, Index count, const std::byte* dense) const {
  const Index stride = axes_.front().a;
  const Index page = sysconf(_SC_PAGESIZE);
  const Index step = std::abs(stride) * stored_size_;
  const bool is_close = stride != 1 && step > 0 && step <= page / 4;
  if (!storage_.file->is_scratch() || !is_close) return 0;
  Index done = 0;
  while (count - done >= least_mapped_elements) {
    const Index length = std::min(mapped_bytes / step, count - done);
    Reach reach;
    reach.extend(length, stride);
    const Index start = storage_.file_offset + offset + (done * stride * stored_size_);
    const Index begin = round_down(start + (reach.low * stored_size_), page);
    const Index bytes = start + ((reach.high + 1) * stored_size_) - begin;
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                        storage_.file->descriptor(), begin);
    if (memory == MAP_FAILED) break;
    to_stored_(dense + (done * dense_size_), 1, static_cast<std::byte*>(memory) + (start - begin),
               stride, length);
    munmap(memory, bytes);
    done += length;
  }
  return done;
}

void StoredTile::write_row(Index offset, Index count, const std::byte* dense) const {
  const Index stride = axes_.front().a;
  if (storage_.in_host_memory()) {
    if (verbatim_) return stream_copy(storage_.memory + offset, dense, count * stored_size_);
    return to_stored_(dense, 1, storage_.memory + offset, stride, count);
  }
  const Index start = storage_.file_offset + offset;
  if (verbatim_) return storage_.file->write(dense, count * stored_size_, start);

  // The gaps of a strided row belong to other tiles, so its elements go one at a time.
  std::array<std::byte, span_bytes> span;
  const Index per_write = stride == 1 ? span_bytes / stored_size_ : 1;
  for (Index first = write_mapped(offset, count, dense); first < count; first += per_write) {
    const Index length = std::min(per_write, count - first);
    to_stored_(dense + (first * dense_size_), 1, span.data(), 1, length);
    storage_.file->write(span.data(), length * stored_size_,
                         start + (first * stride * stored_size_));
  }
}

}  // namespace einfold
