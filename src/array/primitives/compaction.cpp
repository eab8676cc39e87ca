// Compaction: the positions or the elements at which a mask is true. One pass over the mask counts
// them, and a second writes them.
#include <bit>
#include <numeric>

#include "array/primitives/host_work.h"
#include "array/primitives/wide_loops.h"
#include "base/errors.h"
#include "base/parallel.h"
#include "einfold/array_algorithms.hpp"

namespace einfold::arrays {
namespace {

static_assert(std::endian::native == std::endian::little);

// 1 in each of eight bytes that is not 0.
std::uint64_t ones_at(const std::byte* flags) {
  constexpr std::uint64_t low_bits = 0x7F7F7F7F7F7F7F7F;
  std::uint64_t word = 0;
  std::memcpy(&word, flags, sizeof word);
  return ((((word & low_bits) + low_bits) | word) & ~low_bits) >> 7U;
}

// The first product adds up the bytes of a word, and the second packs them into its highest byte.
constexpr std::uint64_t summing_factor = 0x0101010101010101;
constexpr std::uint64_t packing_factor = 0x0102040810204080;
constexpr Index flags_at_once = 64;

Index count_flags(const std::byte* flags, Span range) {
  Index count = 0;
  Index i = range.begin;
  for (; i + flags_at_once <= range.end; i += flags_at_once) {
    std::uint64_t sums = 0;
    for (Index j = 0; j < flags_at_once; j += 8) sums += ones_at(flags + i + j);
    count += static_cast<Index>((sums * summing_factor) >> 56U);
  }
  for (; i < range.end; ++i) count += flags[i] != std::byte{0} ? 1 : 0;
  return count;
}

template <class T, class Element>
void compact(const std::byte* flags, Span range, T* found, Element element) {
  Index i = range.begin;
  for (; i + flags_at_once <= range.end; i += flags_at_once) {
    std::uint64_t any = 0;
    std::array<std::uint64_t, flags_at_once / 8> words{};
    std::memcpy(words.data(), flags + i, flags_at_once);
    for (const std::uint64_t word : words) any |= word;
    if (any == 0) continue;
    std::uint64_t bits = 0;
#pragma GCC unroll 8
    for (unsigned j = 0; j < flags_at_once; j += 8)
      bits |= ((ones_at(flags + i + j) * packing_factor) >> 56U) << j;
    for (; bits != 0; bits &= bits - 1) *found++ = element(i + std::countr_zero(bits));
  }
  for (; i < range.end; ++i) {
    if (flags[i] != std::byte{0}) *found++ = element(i);
  }
}

// For each four flags, the places of those that are set, and then their count.
constexpr auto places_by_flags = [] {
  std::array<std::array<Index, 8>, 16> table{};
  for (unsigned flags = 0; flags < table.size(); ++flags) {
    for (unsigned place = 0; place < 4; ++place) {
      if (((flags >> place) & 1U) != 0) table[flags][table[flags][4]++] = place;
    }
  }
  return table;
}();

// Where many flags are set, positions are stored four at a time, with no branch on the flags. That
// writes past the last one found, so it stops short of `end`, and narrows the range to what is
// left.
Index* list_dense_positions(const std::byte* flags, Span& range, Index first, Index* found,
                            const Index* end) {
  using Four [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = Index;
  if (8 * (end - found) < range.size()) return found;
  run_wide([&range, &found, flags, first, end] {
    Index* next = found;
    Index i = range.begin;
    Four positions = Four{} + (first + i);
    for (const Index last = range.end - 8; i <= last && end - next >= 8; i += 8) {
      const std::uint64_t bits = (ones_at(flags + i) * packing_factor) >> 56U;
#pragma GCC unroll 2
      for (const unsigned shift : {0U, 4U}) {
        const auto& places = places_by_flags[(bits >> shift) & 15U];
        *reinterpret_cast<Four*>(next) = positions + *reinterpret_cast<const Four*>(places.data());
        next += places[4];
        positions += 4;
      }
    }
    range.begin = i;
    found = next;
  });
  return found;
}

Span task_range(Index task, Index length) {
  return {task * task_elements, std::min((task + 1) * task_elements, length)};
}

// With no source, the positions.
Array compacted(const Array& mask, const Array* source) {
  const Array flat =
      (mask.dtype() == DType::boolean ? mask : mask.astype(DType::boolean)).reshape({mask.size()});
  const View elements = source != nullptr ? view_of(*source) : View(DType::int64, flat.shape());
  HostWork work({{view_of(flat)}, {elements}});
  Rows flags(work, view_of(flat));
  const Index length = work.piece_rows(size_of(elements.dtype));
  std::vector<Index> starts{0};  // in the result, for each task of each piece
  work.run([&] {
    for_each_piece({0, flat.size()}, length, [&](Span piece) {
      const std::byte* bytes = flags.read(piece);
      const Index first = std::ssize(starts);
      starts.resize(first + ceil_div(piece.size(), task_elements));
      parallel_for(std::ssize(starts) - first, work.threads(), [&](Index task, int) {
        starts[first + task] = count_flags(bytes, task_range(task, piece.size()));
      });
    });
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const View result = work.result({starts.back()}, elements.dtype);
  Rows given(work, elements);
  Rows found(work, result);
  const Index* start = starts.data();
  const auto fill = [&](Span piece) {
    const Index tasks = ceil_div(piece.size(), task_elements);
    const Index* own = std::exchange(start, start + tasks);
    const Span kept{own[0], own[tasks]};
    if (kept.empty()) return;
    const std::byte* bytes = flags.read(piece);
    const std::byte* from = source != nullptr ? given.read(piece) : nullptr;
    std::byte* to = found.open(kept);
    parallel_for(tasks, work.threads(), [&](Index task, int) {
      Span range = task_range(task, piece.size());
      const Index at = own[task] - kept.begin;
      if (from == nullptr) {
        Index* begin = reinterpret_cast<Index*>(to) + at;
        Index* next = list_dense_positions(bytes, range, piece.begin, begin,
                                           begin + (own[task + 1] - own[task]));
        return compact(bytes, range, next, [first = piece.begin](Index i) { return first + i; });
      }
      visit_cell(size_of(elements.dtype), [&]<class T>(T) {
        compact(bytes, range, reinterpret_cast<T*>(to) + at,
                [cells = reinterpret_cast<const T*>(from)](Index i) { return cells[i]; });
      });
    });
    found.commit(kept);
  };
  work.run([&] { for_each_piece({0, flat.size()}, length, fill); });
  return ArrayAccess::wrap(result);
}

// Outside code could change a shared mask between the passes, and so overrun the result.
Array private_mask(const Array& mask) {
  const View& view = view_of(mask);
  return view.base && view.base->is_shared ? mask.astype(DType::boolean) : mask;
}

}  // namespace

Array nonzero(const Array& array) { return compacted(private_mask(array), nullptr); }

Array extract(const Array& mask, const Array& array) {
  if (mask.size() != array.size()) {
    throw RangeError(RangeError::Of::index,
                     concat("a mask of shape ", format_shape(mask.shape()),
                            " cannot select from shape ", format_shape(array.shape()), "."));
  }
  const Array flat = array.reshape({array.size()});
  return compacted(private_mask(mask), &flat);
}

}  // namespace einfold::arrays
