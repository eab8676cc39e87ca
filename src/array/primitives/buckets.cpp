#include "array/primitives/buckets.h"

#include <numeric>

#include "base/errors.h"

namespace einfold::arrays {
namespace {

constexpr Index least_bucket_block = KiB;
constexpr Index most_bucket_block = MiB;
constexpr std::ptrdiff_t prefetched_bytes = 128;

// The part of a bucket that is in its block.
struct BucketCursor {
  Span rows;
  std::byte* next;
  std::byte* end;
};

}  // namespace

Index Buckets::most(const HostWork& work, Index row_bytes) {
  return std::max<Index>(work.least_room() / std::max(row_bytes, least_bucket_block), 2);
}

template <class Visit>
void Buckets::classify_pieces(Index row_bytes, const Visit& visit) {
  Rows keys(work_, keys_, dtype_);
  const Index length =
      std::min(work_.piece_rows(std::max(row_bytes, keys.row_bytes())), keys.count());
  const HostBuffer buckets(work_.context(), length * Index{sizeof(Index)});
  for_each_piece({0, keys.count()}, length, [&](Span piece) {
    classify_(keys.read(piece), piece.size(), buckets.numbers());
    visit(piece, std::span<const Index>(buckets.numbers(), piece.size()));
  });
}

Buckets::Buckets(HostWork& work, View keys, DType dtype, Index count, Classify classify)
    : work_(work),
      keys_(std::move(keys)),
      dtype_(dtype),
      classify_(std::move(classify)),
      starts_(count + 1) {
  classify_pieces(0, [&](Span, std::span<const Index> buckets) {
    for (const Index bucket : buckets) ++starts_[bucket + 1];
  });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

template <bool Deals>
void Buckets::exchange(const View& list, const View& dealt) {
  Rows listed(work_, list);
  Rows grouped(work_, dealt);
  const Index bytes = listed.row_bytes();
  const Index count = std::ssize(starts_) - 1;
  const Index height = std::clamp<Index>(std::min(work_.room() / count, most_bucket_block) / bytes,
                                         1, listed.count());
  const HostBuffer blocks(work_.context(), count * height * bytes);
  std::vector<BucketCursor> cursors;
  for (Index bucket = 0; bucket < count; ++bucket)
    cursors.push_back({{starts_[bucket], starts_[bucket]}, nullptr, nullptr});
  const auto block_of = [&](Index bucket) { return blocks.data() + (bucket * height * bytes); };
  const auto advance = [&](Index bucket) {
    auto& [rows, next, end] = cursors[bucket];
    if (Deals) grouped.write(rows, block_of(bucket));
    rows = {rows.end, std::min(rows.end + height, starts_[bucket + 1])};
    if (rows.empty()) fail_value("an array of indices or keys changed while it was being used.");
    if (!Deals) grouped.read(rows, block_of(bucket));
    next = block_of(bucket);
    end = next + (rows.size() * bytes);
  };
  classify_pieces(bytes, [&](Span piece, std::span<const Index> buckets) {
    const auto move_all = [&](auto size) {
      std::byte* row = Deals ? listed.read(piece) : listed.open(piece);
      for (const Index bucket : buckets) {
        BucketCursor& cursor = cursors[bucket];
        if (cursor.next == cursor.end) advance(bucket);
        std::byte* slot = std::exchange(cursor.next, cursor.next + size);
        // The processor follows only a few streams by itself.
        __builtin_prefetch(slot + std::min(prefetched_bytes, cursor.end - slot), Deals ? 1 : 0);
        std::memcpy(Deals ? slot : row, Deals ? row : slot, size);
        row += size;
      }
    };
    const auto move_cells = [&](auto cell) {
      move_all(std::integral_constant<Index, sizeof cell>{});
    };
    if (!visit_cell(bytes, move_cells)) move_all(bytes);
    if (!Deals) listed.commit(piece);
  });
  for (Index bucket = 0; Deals && bucket < count; ++bucket)
    grouped.write(cursors[bucket].rows, block_of(bucket));
}

View Buckets::deal(const View& list) {
  View dealt = work_.temporary(list.shape, list.dtype);
  exchange<true>(list, dealt);
  return dealt;
}

void Buckets::collect(const View& dealt, const View& list) { exchange<false>(list, dealt); }

}  // namespace einfold::arrays
