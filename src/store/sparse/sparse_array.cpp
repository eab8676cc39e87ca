#include "store/sparse/sparse_array.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>

#include "base/parallel.h"
#include "base/scalars.h"
#include "store/sparse/entry_sort.h"

namespace einfold {
namespace {

using Word = SparseArray::Word;
constexpr Index word_bytes = sizeof(Word);
constexpr Index entries_between_polls = Index{1} << 18;

// A closer spacing would save no read, since a Cursor loads 256 entries or more.
constexpr Index least_spacing = 128;

// A thread takes at least this many entries, beside which its counts of their digits are small.
constexpr Index least_shared_entries = Index{1} << 14;

Index words_of_entry(DType dtype) { return 1 + ceil_div(size_of(dtype), word_bytes); }

template <class T>
T sum_of(T first, T second) {
  if constexpr (std::is_same_v<T, Bool>) {
    return {static_cast<std::uint8_t>(first.byte != 0 || second.byte != 0)};
  } else if constexpr (is_short_float<T>) {
    return T::from(static_cast<double>(first.value()) + second.value());
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::uint64_t>(first) + static_cast<std::uint64_t>(second));
  } else {
    return first + second;
  }
}

void add_value(DType dtype, void* sum, const void* value) {
  visit_dtype(dtype, [&]<class T>(T first) {
    T second{};
    std::memcpy(&first, sum, sizeof first);
    std::memcpy(&second, value, sizeof second);
    first = sum_of(first, second);
    std::memcpy(sum, &first, sizeof first);
  });
}

[[noreturn]] void refuse_index(const SparseSource& source, std::span<const Index> indices,
                               size_t axis) {
  const Index extent = source.layout.shape[axis];
  fail_value(source.name, " has an entry at ", format_shape(indices), ", outside its shape ",
             format_shape(source.layout.shape), ": the index ", indices[axis],
             extent == 0 ? " is on an empty axis"
                         : concat(" must be from ", source.first_index, " to ",
                                  source.first_index + extent - 1),
             ".");
}

Index offset_of_entry(const SparseSource& source, std::span<const Index> strides,
                      std::span<const Index> indices) {
  Index offset = 0;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    if (indices[axis] < source.first_index ||
        indices[axis] - source.first_index >= source.layout.shape[axis]) {
      refuse_index(source, indices, axis);
    }
    offset += (indices[axis] - source.first_index) * strides[axis];
  }
  return offset;
}

// Throws for an index out of range.
void find_offsets(const SparseSource& source, std::span<const Index> strides,
                  const EntryBlock& block, std::span<Index> offsets) {
  std::ranges::fill(offsets, 0);
  bool is_outside = false;
  for (int axis = 0; axis < count_of(strides); ++axis) {
    const auto extent = static_cast<std::uint64_t>(source.layout.shape[axis]);
    const Index* indices = block.along(axis);
    const Index first = source.first_index;
    const Index stride = strides[axis];
    for (size_t i = 0; i < offsets.size(); ++i) {
      const std::uint64_t index = static_cast<std::uint64_t>(indices[i]) - first;
      is_outside |= index >= extent;
      offsets[i] = static_cast<Index>(offsets[i] + (index * stride));
    }
  }
  std::vector<Index> indices(is_outside ? strides.size() : 0);
  for (Index i = 0; i < block.size() && is_outside; ++i) {
    for (int axis = 0; axis < count_of(strides); ++axis) indices[axis] = block.along(axis)[i];
    offset_of_entry(source, strides, indices);
  }
}

// Reads the entries [next, end) of a file in turn.
template <class Entry>
class RunReader {
 public:
  RunReader(const File& file, Index next, Index end, std::span<Entry> buffer)
      : file_(file), next_(next), end_(end), buffer_(buffer) {}

  const Entry* peek() {
    if (unread_.empty() && next_ < end_) {
      unread_ = buffer_.first(std::min(std::ssize(buffer_), end_ - next_));
      file_.read(unread_.data(), static_cast<Index>(unread_.size_bytes()),
                 next_ * Index{sizeof(Entry)});
      next_ += std::ssize(unread_);
    }
    return unread_.empty() ? nullptr : unread_.data();
  }
  Entry take() { return std::exchange(unread_, unread_.subspan(1)).front(); }

 private:
  const File& file_;
  Index next_;
  Index end_;
  std::span<Entry> buffer_;
  std::span<Entry> unread_;
};

}  // namespace

// A stable sort: by radix if the list is in memory and fits, and otherwise by merging runs, which
// go to a file once they fill the memory.
template <size_t Words>
class SparseArray::Sorter {
 public:
  Sorter(SparseArray& array, const Decoding& decoding)
      : array_(array),
        decoding_(decoding),
        buffer_(reinterpret_cast<Entry*>(array.memory_.data()), array.memory_.size() / Words) {}

  void sort(const SparseSource& source, std::span<const Index> strides, int threads) {
    if (source.read && source.entries >= least_shared_entries &&
        source.entries <= std::ssize(buffer_)) {
      return sort_in_parallel(source, strides, threads);
    }
    const Index size = size_of(array_.dtype_);
    source.list([&](std::span<const Index> indices, const void* value) {
      if (held_ == std::ssize(buffer_)) spill();
      Entry& entry = buffer_[held_++] = {offset_of_entry(source, strides, indices)};
      std::memcpy(&entry[1], value, size);
      poll();
    });
    if (array_.file_) return finish_in_file();
    sort_held();
    add_duplicates();
  }

 private:
  using Entry = std::array<Word, Words>;
  static constexpr Index entry_bytes = sizeof(Entry);
  static constexpr auto offset_of = [](const Entry& entry) { return entry[0]; };

  void poll() {
    if (++steps_ % entries_between_polls == 0) check_stop(decoding_.should_stop);
  }

  File new_file() const {
    const std::string& folder = decoding_.scratch;
    return File::scratch(folder.empty() ? std::filesystem::temp_directory_path().string() : folder,
                         "the --scratch file of a sparse operand");
  }

  void sort_held() {
    const std::span<Entry> held = buffer_.first(held_);
    if (!std::ranges::is_sorted(held, {}, offset_of)) std::ranges::stable_sort(held, {}, offset_of);
  }

  void flush(const File& file) {
    file.write(buffer_.data(), held_ * entry_bytes, written_ * entry_bytes);
    written_ += std::exchange(held_, 0);
  }

  void spill() {
    if (!array_.file_) array_.file_ = new_file();
    sort_held();
    flush(*array_.file_);
  }

  // Adds the entry to the last one held, if they have one offset.
  bool absorbs(const Entry& entry) {
    if (held_ == 0 || buffer_[held_ - 1][0] != entry[0]) return false;
    add_value(array_.dtype_, &buffer_[held_ - 1][1], &entry[1]);
    return true;
  }

  // Calls visit(entry) for each of a range of the list.
  template <class Visit>
  static void for_each_entry(const SparseSource& source, std::span<const Index> strides, Span range,
                             const Visit& visit) {
    std::array<Index, EntryBlock::most_entries> offsets{};
    for_each_block(source, range, [&](const EntryBlock& block) {
      find_offsets(source, strides, block, std::span(offsets).first(block.size()));
      const auto with_size = [&](auto size) {
        for (Index i = 0, count = block.size(); i < count; ++i) {
          Entry entry{offsets[i]};
          std::memcpy(&entry[1], &block.values[i * size], size);
          visit(entry);
        }
      };
      constexpr size_t widest = (Words - 1) * word_bytes;
      const size_t size = size_of(source.layout.dtype);
      if (size == widest) return with_size(std::integral_constant<size_t, widest>{});
      size == 4 ? with_size(std::integral_constant<size_t, 4>{}) : with_size(size);
    });
  }

  // Calls work(task) for each, and heeds the caller's stop between waves of them.
  template <class Work>
  void in_waves(Index tasks, Index wave, int threads, const Work& work) {
    for (Index first = 0; first < tasks; first += wave) {
      check_stop(decoding_.should_stop);
      parallel_for(std::min(wave, tasks - first), threads,
                   [&](Index task, int) { work(first + task); });
    }
  }

  // One pass copies the list. If that was not sorted, a second deals it by its leading digit.
  void sort_in_parallel(const SparseSource& source, std::span<const Index> strides, int threads) {
    held_ = source.count();
    const Index tasks =
        std::clamp<Index>(held_ / least_shared_entries, 1,
                          std::max<Index>(2 * Index{threads}, held_ / entries_between_polls));
    const auto range_of = [&](Index task) {
      return Span{share_begin(held_, tasks, task), share_begin(held_, tasks, task + 1)};
    };
    const Index volume = checked_volume(source.layout.shape, 1, source.name);
    const int shift = digit_shift(volume, most_digit_bits);
    std::vector places(tasks, std::vector<Index>((volume >> shift) + 1));
    std::atomic<bool> is_ascending = true;
    in_waves(tasks, 4 * Index{threads}, threads, [&](Index task) {
      Entry* next = &buffer_[range_of(task).begin];
      Index* counts = places[task].data();
      Index before = -1;
      bool ascends = true;
      for_each_entry(source, strides, range_of(task), [&](const Entry& entry) {
        ascends &= std::exchange(before, entry[0]) < entry[0];
        ++counts[entry[0] >> shift];
        *next++ = entry;
      });
      if (!ascends) is_ascending = false;
    });
    for (Index task = 1; task < tasks; ++task) {
      const Index first = range_of(task).begin;
      if (buffer_[first - 1][0] >= buffer_[first][0]) is_ascending = false;
    }
    array_.size_ = held_;
    if (is_ascending) return;

    std::vector<Span> buckets;
    for (Index digit = 0, end = 0; digit <= volume >> shift; ++digit) {
      const Index begin = end;
      for (std::vector<Index>& own : places) end += std::exchange(own[digit], end);
      if (end - begin > 1) buckets.push_back({begin, end});
    }
    in_waves(tasks, 4 * Index{threads}, threads, [&](Index task) {
      Index* next = places[task].data();
      for_each_entry(source, strides, range_of(task), [&](const Entry& entry) {
        // The caller may have changed the list meanwhile.
        buffer_[std::min(next[entry[0] >> shift]++, held_ - 1)] = entry;
      });
    });
    places.clear();
    sort_buckets(buckets, threads);
  }

  // All threads together may take half the entries' size from the heap.
  void sort_buckets(std::span<const Span> buckets, int threads) {
    const auto entries_of = [&](Span bucket) {
      return buffer_.subspan(bucket.begin, bucket.size());
    };
    std::atomic<bool> has_duplicates = false;
    const auto sort = [&](std::span<Entry> entries) {
      if (2 * std::ssize(entries) > held_) {
        std::ranges::stable_sort(entries, {}, offset_of);
      } else {
        // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would clear it first.
        const auto spare = std::make_unique_for_overwrite<Entry[]>(entries.size());
        radix_sort(entries, std::span(spare.get(), entries.size()));
      }
      if (std::ranges::adjacent_find(entries, {}, offset_of) != entries.end())
        has_duplicates = true;
    };
    const auto is_large = [&](Span bucket) { return 2 * bucket.size() * threads > held_; };
    in_waves(std::ssize(buckets), 64 * Index{threads}, threads, [&](Index i) {
      if (!is_large(buckets[i])) sort(entries_of(buckets[i]));
    });
    for (const Span bucket : buckets) {
      if (is_large(bucket)) sort(entries_of(bucket));
    }
    if (has_duplicates) add_duplicates();
  }

  void add_duplicates() {
    for (const Entry& entry : buffer_.first(std::exchange(held_, 0))) {
      if (!absorbs(entry)) buffer_[held_++] = entry;
    }
    array_.size_ = held_;
  }

  // Merges runs of that length in pairs. The last pass also adds up duplicates.
  void merge_runs(const File& from, const File& to, Index length) {
    const Index total = std::exchange(written_, 0);
    const Index third = std::ssize(buffer_) / 3;
    for (Index begin = 0; begin < total; begin += 2 * length) {
      const Index middle = std::min(begin + length, total);
      RunReader first(from, begin, middle, buffer_.subspan(third, third));
      RunReader second(from, middle, std::min(middle + length, total), buffer_.last(third));
      for (;; poll()) {
        const Entry* one = first.peek();
        const Entry* other = second.peek();
        if (one == nullptr && other == nullptr) break;
        const bool is_first = other == nullptr || (one != nullptr && (*one)[0] <= (*other)[0]);
        const Entry entry = (is_first ? first : second).take();
        if (2 * length >= total && absorbs(entry)) continue;
        if (held_ == third) flush(to);
        buffer_[held_++] = entry;
      }
    }
    flush(to);
  }

  void finish_in_file() {
    spill();
    File& file = array_.file_.value();
    File other = new_file();
    for (Index length = std::ssize(buffer_); length < written_; length *= 2) {
      merge_runs(file, other, length);
      std::swap(file, other);
    }
    array_.size_ = written_;
    array_.spacing_ = std::max(least_spacing, ceil_div(written_, std::ssize(array_.memory_)));
    for (Index i = 0; i < ceil_div(written_, array_.spacing_); ++i)
      array_.memory_[i] = array_.offset_in_file(i * array_.spacing_);
  }

  SparseArray& array_;
  const Decoding& decoding_;
  std::span<Entry> buffer_;
  Index held_ = 0;     // at the start of the buffer
  Index written_ = 0;  // to the file
  Index steps_ = 0;
};

Index SparseArray::bytes_for(const SparseSource& source) {
  const Index each = words_of_entry(source.layout.dtype) * word_bytes / 2 * 3;
  return std::clamp<Index>(source.entries, 3, size_limit / each) * each;
}

SparseArray::SparseArray(const SparseSource& source, std::span<const Index> strides,
                         std::span<Word> memory, const Decoding& decoding, int threads)
    : dtype_(source.layout.dtype), words_(words_of_entry(dtype_)), memory_(memory) {
  if (words_ == 2) {
    Sorter<2>(*this, decoding).sort(source, strides, threads);
  } else {
    Sorter<3>(*this, decoding).sort(source, strides, threads);
  }
}

Index SparseArray::offset_in_file(Index entry) const {
  Word offset = 0;
  file_.value().read(&offset, word_bytes, entry * words_ * word_bytes);
  return offset;
}

// NOLINTNEXTLINE(*-member-init): a cursor is made for each piece of a tile, and may load nothing.
SparseArray::Cursor::Cursor(const SparseArray& array)
    : array_(array),
      window_(array.memory_.data()),
      count_(array.size_),
      answered_(array.file_ ? Reach{1, 0} : Reach{INT64_MIN, INT64_MAX}) {}

void SparseArray::Cursor::load_window(Index offset) {
  const Index size = array_.size_;
  const Index room = std::ssize(loaded_) / array_.words_;
  const std::span<const Word> marks = array_.memory_.first(ceil_div(size, array_.spacing_));
  const Index mark = std::ranges::lower_bound(marks, offset) - marks.begin();
  // The answer is among the entries from low to high, where `size` stands for none.
  Index low = mark == 0 ? 0 : ((mark - 1) * array_.spacing_) + 1;
  Index high = std::min(mark * array_.spacing_, size);
  while (high - low >= room) {
    const Index middle = (low + high) / 2;
    array_.offset_in_file(middle) < offset ? low = middle + 1 : high = middle;
  }
  count_ = std::min(room, size - low);
  const Index entry_bytes = array_.words_ * word_bytes;
  array_.file_.value().read(loaded_.data(), count_ * entry_bytes, low * entry_bytes);
  window_ = loaded_.data();
  answered_ = {offset, low + count_ == size ? INT64_MAX : window_[(count_ - 1) * array_.words_]};
  at_ = 0;
}

const Word* SparseArray::Cursor::seek(Index offset) {
  if (offset < answered_.low || offset > answered_.high) load_window(offset);
  if (offset < std::exchange(latest_, offset)) at_ = 0;
  const auto is_before = [&](Index entry) { return window_[entry * array_.words_] < offset; };
  Index end = at_;
  for (Index step = 1; end < count_ && is_before(end); step *= 2) {
    at_ = end + 1;
    end = std::min(end + step, count_);
  }
  while (at_ < end) {
    const Index middle = (at_ + end) / 2;
    is_before(middle) ? at_ = middle + 1 : end = middle;
  }
  return at_ < count_ ? window_ + (at_ * array_.words_) : nullptr;
}

}  // namespace einfold
