#include "runtime/stager.h"

#include <algorithm>

#include "base/parallel.h"

namespace einfold {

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
  turns_.assign(shape_.workers, 0);
  memory_ = std::move(memory);
}

Stager::Chunk& Stager::next_chunk(int worker) {
  turns_[worker] ^= 1;
  return chunks_[(2 * worker) + turns_[worker]];
}

void Stager::load(const StoredTile& tile, Index element_bytes, std::byte* target,
                  const Queue& queue) {
  const std::scoped_lock lock(mutex_);
  prepare();
  const Index length = shape_.chunk_bytes / element_bytes;
  parallel_for(ceil_div(tile.elements(), length), shape_.workers, [&](Index piece, int worker) {
    const Chunk& chunk = next_chunk(worker);
    const Index begin = piece * length;
    const Index end = std::min(begin + length, tile.elements());
    const Index bytes = (end - begin) * element_bytes;
    chunk.copied.synchronize();
    {
      const TraceSpan span("staging", "fill a pinned chunk");
      tile.read(begin, end, chunk.memory);
    }
    queue.copy({target + (begin * element_bytes), chunk.memory, bytes, 1, bytes, bytes, 1});
    chunk.copied.record(queue);
  });
}

void Stager::store(const StoredTile& tile, Index element_bytes, const std::byte* source,
                   const Queue& queue) {
  const std::scoped_lock lock(mutex_);
  prepare();
  for (Chunk& chunk : chunks_) chunk.end = chunk.begin;  // a failed store may have left some
  const auto empty_last_chunk = [&](Index worker) {
    Chunk& chunk = chunks_[(2 * worker) + turns_[worker]];
    if (chunk.begin == chunk.end) return;
    chunk.copied.synchronize();
    const TraceSpan span("staging", "empty a pinned chunk");
    tile.write(chunk.begin, chunk.end, chunk.memory);
    chunk.end = chunk.begin;
  };
  const Index length = shape_.chunk_bytes / element_bytes;
  const Index pieces = ceil_div(tile.elements(), length);
  parallel_for(pieces, shape_.workers, [&](Index piece, int worker) {
    Chunk& chunk = chunks_[(2 * worker) + (turns_[worker] ^ 1)];
    chunk.begin = piece * length;
    chunk.end = std::min(chunk.begin + length, tile.elements());
    const Index bytes = (chunk.end - chunk.begin) * element_bytes;
    queue.copy({chunk.memory, source + (chunk.begin * element_bytes), bytes, 1, bytes, bytes, 0});
    chunk.copied.record(queue);
    empty_last_chunk(worker);
    next_chunk(worker);
  });
  parallel_for(std::min<Index>(pieces, shape_.workers), shape_.workers,
               [&](Index worker, int) { empty_last_chunk(worker); });
}

}  // namespace einfold
