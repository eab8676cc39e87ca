#include "array/primitives/merge_sort.h"

#include "array/primitives/keys.h"

namespace einfold::arrays {
namespace {

constexpr Index key_bytes = sizeof(Index);

// A merge reads each run in blocks of at least half this many elements. If the runs are too many
// for that, they are merged in several rounds.
constexpr Index least_merge_block = 128;

// Sorted runs, one after the other.
struct SortedRuns {
  std::optional<View> values;     // which the last round of an argsort does not need
  std::optional<View> positions;  // for an argsort
};

// The part of a run that is in memory.
struct RunHead {
  Span unread;
  Index* keys;
  Index* positions;
  Span held{};  // within those
};

class MergeSort {
 public:
  MergeSort(HostWork& work, const View& line, bool finds_order)
      : work_(work), line_(line), count_(line.size()), finds_order_(finds_order) {}

  void run(const View& result) {
    const SortedRuns last =
        finds_order_ ? SortedRuns{std::nullopt, result} : SortedRuns{result, std::nullopt};
    const Index entry_bytes = (finds_order_ ? 2 : 1) * key_bytes;
    if (count_ <= work_.room() / entry_bytes) return sort_runs(count_, last);
    SortedRuns runs = new_runs();
    Index length = std::min(work_.room() / entry_bytes, count_);
    sort_runs(length, runs);
    const Index fan = std::max<Index>(work_.room() / merged_bytes() / least_merge_block, 2);
    while (true) {
      const bool is_last = ceil_div(count_, length) <= fan;
      const SortedRuns merged = is_last ? last : new_runs();
      for_each_piece({0, count_}, is_last ? count_ : length * fan,
                     [&](Span group) { merge(runs, group, length, merged); });
      if (is_last) return;
      runs = merged;
      length *= fan;
    }
  }

 private:
  // For each element of a block: its key there and in the batch, and the same of its position.
  Index merged_bytes() const { return (finds_order_ ? 5 : 2) * key_bytes; }

  SortedRuns new_runs() const {
    SortedRuns runs{work_.temporary({count_}, line_.dtype), std::nullopt};
    if (finds_order_) runs.positions = work_.temporary({count_}, DType::int64);
    return runs;
  }

  void load(Rows& values, Span range, Index* keys) const {
    for_each_piece(range, work_.piece_rows(0), [&](Span piece) {
      to_keys(line_.dtype, values.read(piece), 1,
              std::span(keys + (piece.begin - range.begin), piece.size()), finds_order_);
    });
  }

  // Sorts the keys, and writes them from `first` on. `order` is as long, for an argsort.
  template <class Position>
  void emit(std::span<Index> keys, Index* order, const Position& position_of,
            const SortedRuns& runs, Index first) {
    const Span range{first, first + std::ssize(keys)};
    const Index length = std::min(work_.piece_rows(0), range.size());
    finds_order_ ? order_keys(keys, order, {}, work_.threads())
                 : sort_keys(keys, {}, work_.threads());
    if (runs.values) {
      Rows values(work_, *runs.values);
      const HostBuffer gathered(work_.context(), finds_order_ ? length * key_bytes : 0);
      for_each_piece(range, length, [&](Span piece) {
        const Index at = piece.begin - first;
        Index* sorted = finds_order_ ? gathered.numbers() : keys.data() + at;
        for (Index i = 0; finds_order_ && i < piece.size(); ++i) sorted[i] = keys[order[at + i]];
        from_keys(line_.dtype, std::span<const Index>(sorted, piece.size()), values.open(piece), 1);
        values.commit(piece);
      });
    }
    if (!runs.positions) return;
    std::transform(order, order + range.size(), order, position_of);
    Rows(work_, *runs.positions).write(range, reinterpret_cast<std::byte*>(order));
  }

  void sort_runs(Index length, const SortedRuns& runs) {
    const HostBuffer buffer(work_.context(), (finds_order_ ? 2 : 1) * length * key_bytes);
    Rows values(work_, line_);
    for_each_piece({0, count_}, length, [&](Span run) {
      load(values, run, buffer.numbers());
      emit(
          {buffer.numbers(), static_cast<size_t>(run.size())}, buffer.numbers() + length,
          [&](Index i) { return run.begin + i; }, runs, run.begin);
    });
  }

  void refill(RunHead& head, Index block, Rows& values, std::optional<Rows>& positions) const {
    const Index kept = head.held.size();
    if (head.unread.empty() || 2 * kept > block) return;
    const Span range{head.unread.begin,
                     std::min(head.unread.begin + block - kept, head.unread.end)};
    std::memmove(head.keys, head.keys + head.held.begin, kept * key_bytes);
    load(values, range, head.keys + kept);
    if (positions) {
      std::memmove(head.positions, head.positions + head.held.begin, kept * key_bytes);
      positions->read(range, reinterpret_cast<std::byte*>(head.positions + kept));
    }
    head.held = {0, kept + range.size()};
    head.unread.begin = range.end;
  }

  // No unread key is less than the least of the blocks' last keys. So all keys up to that one form
  // a batch, which the vector sort orders sooner than a heap of the runs could.
  void merge(const SortedRuns& runs, Span group, Index length, const SortedRuns& merged) {
    const Index count = ceil_div(group.size(), length);
    const Index block = std::clamp<Index>(work_.room() / merged_bytes() / count, 1, length);
    const Index all = count * block;
    const HostBuffer buffer(work_.context(), all * merged_bytes());
    const auto section = [&](Index number) {
      return buffer.numbers() + ((finds_order_ || number < 2 ? number : 0) * all);
    };
    Index* batch = section(1);
    Index* batch_positions = section(3);
    std::vector<RunHead> heads;
    for_each_piece(group, length, [&](Span run) {
      const Index at = std::ssize(heads) * block;
      heads.push_back({run, section(0) + at, section(2) + at});
    });
    Rows values(work_, *runs.values);
    std::optional<Rows> positions;
    if (finds_order_) positions.emplace(work_, *runs.positions);
    for (Index done = group.begin; done < group.end;) {
      const RunHead* limiting = nullptr;
      Index bound = INT64_MAX;
      for (RunHead& head : heads) {
        refill(head, block, values, positions);
        if (head.unread.empty() || (limiting != nullptr && head.keys[head.held.end - 1] >= bound))
          continue;
        limiting = &head;
        bound = head.keys[head.held.end - 1];
      }
      Index size = 0;
      for (RunHead& head : heads) {
        // The limiting run may have more keys at the bound, which go before those of later runs.
        const bool takes_equal = limiting == nullptr || &head <= limiting;
        const std::span held(head.keys + head.held.begin, head.held.size());
        const Index taken = (takes_equal ? std::ranges::upper_bound(held, bound)
                                         : std::ranges::lower_bound(held, bound)) -
                            held.begin();
        std::copy_n(held.begin(), taken, batch + size);
        if (positions) std::copy_n(head.positions + head.held.begin, taken, batch_positions + size);
        head.held.begin += taken;
        size += taken;
      }
      emit(
          {batch, static_cast<size_t>(size)}, section(4),
          [&](Index i) { return batch_positions[i]; }, merged, done);
      done += size;
    }
  }

  HostWork& work_;
  const View& line_;
  Index count_;
  bool finds_order_;
};

}  // namespace

void merge_sort(HostWork& work, const View& line, const View& result, bool finds_order) {
  MergeSort(work, line, finds_order).run(result);
}

}  // namespace einfold::arrays
