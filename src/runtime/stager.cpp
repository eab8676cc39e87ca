#include "runtime/stager.h"

#include <algorithm>
#include <tuple>

#include "base/parallel.h"

namespace einfold {

namespace {

// Smaller pieces would cost more in calls of the driver than their threads gain.
constexpr Index least_piece_bytes = 256 * KiB;

// In elements. A small tile is cut finer than the chunks, so that all workers share it.
Index piece_length(const StagingShape& shape, Index elements, Index size) {
  const Index shared =
      std::max(ceil_div(elements, Index{2} * shape.workers), least_piece_bytes / size);
  return std::min(shared, shape.chunk_bytes / size);
}

// Copies the elements [begin, end) of a buffer on the device from or to a chunk.
void copy_range(const Stager::Buffer& buffer, Index begin, Index end, std::byte* chunk,
                const Queue& queue, Direction direction) {
  const Index size = buffer.element_bytes;
  std::byte* first = buffer.data + (begin * size);
  Index row_bytes = (end - begin) * size;
  Index rows = buffer.axes.empty() ? 1 : 0;
  Index pitch = row_bytes;
  const auto flush = [&] {
    if (rows == 0) return;
    queue.copy(direction == Direction::load
                   ? einfold_copy{first, chunk, row_bytes, rows, pitch, row_bytes, 1}
                   : einfold_copy{chunk, first, row_bytes, rows, row_bytes, pitch, 0});
    chunk += rows * row_bytes;
  };
  const auto add_row = [&](Offsets at, Index count) {
    std::byte* row = buffer.data + (at.c * size);
    if (rows == 1 && count * size == row_bytes && row > first) pitch = row - first;
    if (count * size != row_bytes || rows == 0 || row != first + (rows * pitch)) {
      flush();
      std::tie(first, row_bytes, pitch, rows) = std::tuple(row, count * size, count * size, 0);
    }
    ++rows;
  };
  if (!buffer.axes.empty()) for_each_row(buffer.axes, begin, end, add_row);
  flush();
}

}  // namespace

void Stager::reshape(StagingShape shape, bool warn_on_pin_failure) {
  used_ = false;
  may_warn_ = warn_on_pin_failure;
  if (shape == shape_ && !is_pageable_) return;
  chunks_.clear();
  memory_.reset();
  shape_ = shape;
}

void Stager::prepare() {
  used_ = true;
  if (memory_) return;
  Memory memory = device_.allocate_pinned(shape_.bytes(), may_warn_);
  is_pageable_ = may_warn_ && !device_.is_pinned(memory.get(), 1);
  chunks_.clear();
  for (int i = 0; i < 2 * shape_.workers; ++i) {
    chunks_.push_back({memory.get() + (i * shape_.chunk_bytes), Event(device_)});
  }
  current_.assign(shape_.workers, 0);
  memory_ = std::move(memory);
}

Stager::Chunk& Stager::next_chunk(int worker) {
  current_[worker] ^= 1;
  return chunks_[(2 * worker) + current_[worker]];
}

void Stager::load(const StoredTile& tile, const Buffer& target, const Queue& queue) {
  const std::scoped_lock lock(mutex_);
  prepare();
  const Index length = piece_length(shape_, tile.elements(), target.element_bytes);
  parallel_for(ceil_div(tile.elements(), length), shape_.workers, [&](Index piece, int worker) {
    const Chunk& chunk = next_chunk(worker);
    const Index begin = piece * length;
    const Index end = std::min(begin + length, tile.elements());

    chunk.copied.synchronize();
    {
      const TraceSpan span("staging", "fill a pinned chunk");
      tile.read(begin, end, chunk.memory);
    }
    copy_range(target, begin, end, chunk.memory, queue, Direction::load);
    chunk.copied.record(queue);
  });
}

void Stager::store(const StoredTile& tile, const Buffer& source, const Queue& queue) {
  const std::scoped_lock lock(mutex_);
  prepare();
  for (Chunk& chunk : chunks_) chunk.end = chunk.begin;  // a failed store may have left some
  const auto empty_last_chunk = [&](Index worker) {
    Chunk& chunk = chunks_[(2 * worker) + current_[worker]];
    if (chunk.begin == chunk.end) return;
    chunk.copied.synchronize();
    const TraceSpan span("staging", "empty a pinned chunk");
    tile.write(chunk.begin, chunk.end, chunk.memory);
    chunk.end = chunk.begin;
  };
  const Index length = piece_length(shape_, tile.elements(), source.element_bytes);
  const Index pieces = ceil_div(tile.elements(), length);
  // Workers write far apart. Two that touch one new huge page would each clear a copy of it.
  const auto workers = static_cast<int>(std::clamp<Index>(pieces, 1, shape_.workers));
  const Index spacing = ceil_div(pieces, workers);
  parallel_for(spacing * workers, workers, [&](Index turn, int worker) {
    const Index piece = (turn % workers * spacing) + (turn / workers);
    if (piece >= pieces) return;
    Chunk& chunk = chunks_[(2 * worker) + (current_[worker] ^ 1)];
    chunk.begin = piece * length;
    chunk.end = std::min(chunk.begin + length, tile.elements());

    copy_range(source, chunk.begin, chunk.end, chunk.memory, queue, Direction::store);
    chunk.copied.record(queue);
    empty_last_chunk(worker);
    next_chunk(worker);
  });
  parallel_for(workers, workers, [&](Index worker, int) { empty_last_chunk(worker); });
}

}  // namespace einfold
