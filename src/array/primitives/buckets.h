// Groups a list by the part of a large table that each entry needs, so that the table is read once.
// Entries keep their order within a bucket. So the keys alone tell how to undo the grouping.
#pragma once

#include "array/primitives/host_work.h"

namespace einfold::arrays {

// A lookup in a table that is not in host memory costs about as much as reading this many bytes.
inline constexpr Index lookup_bytes = 256 * KiB;

class Buckets {
 public:
  using Classify = std::function<void(const std::byte* keys, Index count, Index* buckets)>;

  // How many buckets can have a block each. A table with more parts is divided in several rounds.
  static Index most(const HostWork& work, Index row_bytes);

  // `classify` gets the keys as `dtype`.
  Buckets(HostWork& work, View keys, DType dtype, Index count, Classify classify);

  Span range(Index bucket) const { return {starts_[bucket], starts_[bucket + 1]}; }

  // A copy of a list with one row for each key, bucket after bucket.
  View deal(const View& list);

  // The inverse of deal().
  void collect(const View& dealt, const View& list);

 private:
  template <class Visit>
  void classify_pieces(Index row_bytes, const Visit& visit);
  template <bool Deals>
  void exchange(const View& list, const View& dealt);

  HostWork& work_;
  View keys_;
  DType dtype_;
  Classify classify_;
  std::vector<Index> starts_;
};

}  // namespace einfold::arrays
