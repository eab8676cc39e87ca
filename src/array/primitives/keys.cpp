#include "array/primitives/keys.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <utility>

#include "array/primitives/wide_loops.h"
#include "base/parallel.h"

namespace einfold::arrays {
namespace {

// The key of some bits is (bits, with `fold` flipped if their sign is set) - offset. For floats the
// offset takes the negative NaNs around to the top.
template <class Bits>
struct KeyCode {
  using Signed = std::make_signed_t<Bits>;
  static constexpr Bits magnitude = std::numeric_limits<Signed>::max();

  explicit KeyCode(DType dtype) {
    if (kind_of(dtype) == Kind::unsigned_integer) offset = magnitude + 1;
    if (kind_of(dtype) != Kind::real) return;
    int fraction = dtype == DType::float16 ? 10 : 7;
    if (sizeof(Bits) > 2) fraction = sizeof(Bits) == 4 ? 23 : 52;
    fold = magnitude;
    offset = static_cast<Bits>((std::uint64_t{1} << fraction) - 1);
  }

  Bits folded(Bits bits) const { return bits ^ (static_cast<Signed>(bits) < 0 ? fold : Bits{0}); }
  Signed key_of(Bits bits) const { return static_cast<Signed>(folded(bits) - offset); }
  Bits bits_of(Signed key) const { return folded(static_cast<Bits>(key) + offset); }

  // Of a float.
  Bits canonical(Bits bits) const {
    const auto size = static_cast<Signed>(bits & magnitude);
    const Bits number = size == 0 ? Bits{0} : bits;
    return size > static_cast<Signed>(magnitude - offset) ? magnitude : number;
  }

  Bits fold = 0;
  Bits offset = 0;
};

template <class Key, class Visit>
void visit_code(DType dtype, const Visit& visit) {
  const Index size = size_of(dtype);
  if (size == 1) return visit(KeyCode<std::uint8_t>(dtype));
  if (size == 2) return visit(KeyCode<std::uint16_t>(dtype));
  if (size == 4) return visit(KeyCode<std::uint32_t>(dtype));
  if constexpr (sizeof(Key) == 8) visit(KeyCode<std::uint64_t>(dtype));
}

template <class From, class To, class Convert>
void convert_all(const void* from, Index from_stride, void* to, Index to_stride, Index count,
                 Convert convert) {
  const auto loop = [=](const void* source, auto source_stride, void* target, auto target_stride) {
    for (Index i = 0; i < count; ++i) {
      From value;
      std::memcpy(&value, static_cast<const std::byte*>(source) + (i * source_stride),
                  sizeof value);
      const To converted = convert(value);  // NOLINT(bugprone-signed-char-misuse): keys are signed
      std::memcpy(static_cast<std::byte*>(target) + (i * target_stride), &converted, sizeof(To));
    }
  };
  constexpr std::integral_constant<Index, sizeof(From)> from_size;
  constexpr std::integral_constant<Index, sizeof(To)> to_size;
  if (from_stride != 1 || to_stride != 1)
    return loop(from, from_stride * from_size, to, to_stride * to_size);
  run_wide([=] {
    auto own = loop;  // a copy, which no store can change
    from == to ? own(to, from_size, to, to_size) : own(from, from_size, to, to_size);
  });
}

template <class Key>
SortSteps<Key> plain_sort_steps() {
  const auto partition = [](Key* keys, Index count, Key pivot) {
    Index below = 0;
    for (Index i = 0; i < count; ++i) {
      const Key key = std::exchange(keys[i], keys[below]);
      keys[below] = key;
      below += key < pivot ? 1 : 0;
    }
    return below;
  };
  return {16, [](Key* keys, Index count) { std::sort(keys, keys + count); }, partition};
}

template <class Key>
const SortSteps<Key>& sort_steps() {
  static const SortSteps<Key> steps = [] {
#ifdef __x86_64__
    if (host_vector_bytes() == 64) return avx512_sort_steps<Key>();
    if (host_vector_bytes() == 32) return avx2_sort_steps<Key>();
#endif
    return plain_sort_steps<Key>();
  }();
  return steps;
}

// Fewer keys are not divided among threads.
constexpr Index least_shared_keys = Index{1} << 16;

template <class Key>
class Quicksort {
 public:
  struct Part {
    Index begin = 0;
    Index end = 0;
    int splits_left = 0;  // then the pivots are bad by design, and std::sort takes over
  };

  Quicksort(Key* keys, std::span<const Index> kth) : keys_(keys), kth_(kth) {}

  void sort(Part part) const {
    while (is_wanted(part)) {
      const Index count = part.end - part.begin;
      if (count <= steps_.most_small) return steps_.sort_small(keys_ + part.begin, count);
      if (part.splits_left <= 0) return std::sort(keys_ + part.begin, keys_ + part.end);
      const auto [low, high] = split(part);
      sort(low);
      part = high;
    }
  }

  // Splits all parts side by side, until there are enough to keep the threads busy.
  void sort(Part whole, int threads) const {
    const Index small = std::max(whole.end / (8 * Index{threads}), least_shared_keys);
    if (threads == 1 || whole.end <= small) return sort(whole);
    for (std::vector<Part> parts{whole}; !parts.empty();) {
      std::vector<Part> next(2 * parts.size());
      parallel_for(std::ssize(parts), threads, [&](Index i, int) {
        if (parts[i].end - parts[i].begin <= small || parts[i].splits_left <= 0)
          return sort(parts[i]);
        std::tie(next[2 * i], next[(2 * i) + 1]) = split(parts[i]);
      });
      std::erase_if(next, [&](Part part) { return !is_wanted(part); });
      parts = std::move(next);
    }
  }

 private:
  bool is_wanted(Part part) const {
    if (part.end - part.begin < 2) return false;
    const auto next = std::ranges::lower_bound(kth_, part.begin);
    return kth_.empty() || (next != kth_.end() && *next < part.end);
  }

  std::pair<Part, Part> split(Part part) const {
    Key* keys = keys_ + part.begin;
    const Index count = part.end - part.begin;
    std::array<Key, 32> sample;
    const Index size = std::min<Index>(count > 4096 ? 32 : 8, steps_.most_small);
    const Index step = count / size;
    for (Index i = 0; i < size; ++i) sample[i] = keys[(i * step) + (step / 2)];
    steps_.sort_small(sample.data(), size);
    const Key pivot = sample[size / 2];
    const int left = part.splits_left - 1;
    if (const Index middle = part.begin + steps_.partition(keys, count, pivot); middle > part.begin)
      return {{part.begin, middle, left}, {middle, part.end, left}};
    // The pivot is the least key, so its equals are done once they are in front.
    if (pivot == std::numeric_limits<Key>::max()) return {};
    return {{}, {part.begin + steps_.partition(keys, count, pivot + 1), part.end, left}};
  }

  Key* keys_;
  std::span<const Index> kth_;
  const SortSteps<Key>& steps_ = sort_steps<Key>();
};

struct PositionInWord {
  const Index* words;
  Index mask;
  Index operator()(Index i) const { return words[i] & mask; }
};

// Sorts words that have the leading bits of a key above its position. Positions whose leading bits
// agree are then ordered by the next bits. `position_of` gives those that `order` is to hold.
template <class Position>
void order_by_leading_bits(const Index* keys, std::span<Index> order, int position_bits,
                           std::span<const Index> kth, int threads, Position position_of) {
  const Index count = std::ssize(order);
  Index* words = order.data();
  int shift = 0;
  run_wide([&shift, keys, words, count, position_bits, position_of] {
    const auto position = position_of;
    const Index length = count;
    Index least = INT64_MAX;
    Index largest = INT64_MIN;
    for (Index i = 0; i < length; ++i) {
      least = std::min(least, keys[position(i)]);
      largest = std::max(largest, keys[position(i)]);
    }
    const auto above = [least](Index key) {
      return static_cast<std::uint64_t>(key) - static_cast<std::uint64_t>(least);
    };
    const int low = position_bits;
    const int dropped = std::max(static_cast<int>(std::bit_width(above(largest))) + low - 63, 0);
    for (Index i = 0; i < length; ++i)
      words[i] = static_cast<Index>(above(keys[position(i)]) >> dropped << low) | position(i);
    shift = dropped;
  });
  if (shift > 0 && kth.size() > 1) kth = {};
  sort_keys(order, kth, threads);
  const Index mask = (Index{1} << position_bits) - 1;
  const auto refine = [&](Index* begin, Index* end) {
    if (end - begin < 2) return;
    order_by_leading_bits(keys, {begin, end}, position_bits, {}, threads,
                          PositionInWord{begin, mask});
  };
  const auto agree = [mask](Index a, Index b) { return (a ^ b) <= mask && (a ^ b) >= 0; };
  if (shift > 0 && !kth.empty()) {
    Index* at = words + kth[0];
    const auto ties = [&, word = *at](Index other) { return agree(word, other); };
    refine(std::partition(words, at, std::not_fn(ties)), std::partition(at, words + count, ties));
  }
  for (Index* run = words; shift > 0 && kth.empty() && run != words + count;) {
    Index* begin = std::adjacent_find(run, words + count, agree);
    run = std::find_if_not(begin, words + count, [&](Index word) { return agree(*begin, word); });
    refine(begin, run);
  }
  convert_all<Index, Index>(words, 1, words, 1, count, [mask](Index word) { return word & mask; });
}

}  // namespace

template <class Key>
void to_keys(DType dtype, const std::byte* values, Index stride, std::span<Key> keys,
             bool merges_ties) {
  visit_code<Key>(dtype, [&]<class Bits>(KeyCode<Bits> code) {
    const auto run = [&](auto convert) {
      convert_all<Bits, Key>(values, stride, keys.data(), 1, std::ssize(keys), convert);
    };
    if constexpr (sizeof(Bits) == 1) {
      if (dtype == DType::boolean) return run([](Bits bits) { return bits != 0 ? 1 : 0; });
    } else if (merges_ties && code.fold != 0) {
      return run([code](Bits bits) { return code.key_of(code.canonical(bits)); });
    }
    run([code](Bits bits) { return code.key_of(bits); });
  });
}

template <class Key>
void from_keys(DType dtype, std::span<const Key> keys, std::byte* values, Index stride) {
  visit_code<Key>(dtype, [&]<class Bits>(KeyCode<Bits> code) {
    convert_all<Key, Bits>(keys.data(), 1, values, stride, std::ssize(keys), [code](Key key) {
      return code.bits_of(static_cast<std::make_signed_t<Bits>>(key));
    });
  });
}

template <class Key>
void sort_keys(std::span<Key> keys, std::span<const Index> kth, int threads) {
  const auto splits = static_cast<int>(3 * std::bit_width(keys.size()));
  Quicksort(keys.data(), kth).sort({0, std::ssize(keys), splits}, threads);
}

// Many lanes, since each comparison waits for the one before it in its lane.
Reach extremes_of(std::span<const Index> keys) {
  constexpr size_t lanes = 16;
  Reach reach{INT64_MAX, INT64_MIN};
  const size_t whole = keys.size() / lanes * lanes;
  run_wide([&] {
    std::array<Index, lanes> lows{};
    std::array<Index, lanes> highs{};
    lows.fill(reach.low);
    highs.fill(reach.high);
    for (size_t i = 0; i < whole; i += lanes) {
      for (size_t j = 0; j < lanes; ++j) {
        lows[j] = std::min(lows[j], keys[i + j]);
        highs[j] = std::max(highs[j], keys[i + j]);
      }
    }
    reach = {std::ranges::min(lows), std::ranges::max(highs)};
  });
  for (const Index key : keys.subspan(whole))
    reach = {std::min(reach.low, key), std::max(reach.high, key)};
  return reach;
}

void order_keys(std::span<const Index> keys, Index* order, std::span<const Index> kth,
                int threads) {
  order_by_leading_bits(keys.data(), {order, keys.size()},
                        static_cast<int>(std::bit_width(keys.size())), kth, threads,
                        [](Index i) { return i; });
}

template void to_keys(DType, const std::byte*, Index, std::span<std::int32_t>, bool);
template void to_keys(DType, const std::byte*, Index, std::span<std::int64_t>, bool);
template void from_keys(DType, std::span<const std::int32_t>, std::byte*, Index);
template void from_keys(DType, std::span<const std::int64_t>, std::byte*, Index);
template void sort_keys(std::span<std::int32_t>, std::span<const Index>, int);
template void sort_keys(std::span<std::int64_t>, std::span<const Index>, int);

}  // namespace einfold::arrays
