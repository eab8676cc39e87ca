#include "store/sparse/sparse_array.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/scalars.h"

namespace einfold {
namespace {

using Word = SparseArray::Word;
constexpr Index word_bytes = sizeof(Word);
constexpr Index entries_between_polls = Index{1} << 18;

// A closer spacing would save no read, since a Cursor loads 256 entries or more.
constexpr Index least_spacing = 128;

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

// A stable merge sort, whose runs go to a file once they fill the memory.
template <size_t Words>
class SparseArray::Sorter {
 public:
  Sorter(SparseArray& array, const Decoding& decoding)
      : array_(array),
        decoding_(decoding),
        buffer_(reinterpret_cast<Entry*>(array.memory_.data()), array.memory_.size() / Words) {}

  void sort(const SparseSource& source, std::span<const Index> strides) {
    const Index size = size_of(array_.dtype_);
    source.list([&](std::span<const Index> indices, const void* value) {
      if (held_ == std::ssize(buffer_)) spill();
      Entry& entry = buffer_[held_++] = {offset_of_entry(source, strides, indices)};
      std::memcpy(&entry[1], value, size);
      poll();
    });
    array_.file_ ? finish_in_file() : finish_in_memory();
  }

 private:
  using Entry = std::array<Word, Words>;
  static constexpr Index entry_bytes = sizeof(Entry);

  void poll() {
    if (++steps_ % entries_between_polls == 0) check_stop(decoding_.should_stop);
  }

  File new_file() const {
    const std::string& folder = decoding_.scratch;
    return File::scratch(folder.empty() ? std::filesystem::temp_directory_path().string() : folder,
                         "the --scratch file of a sparse operand");
  }

  void sort_held() {
    const auto is_before = [](const Entry& one, const Entry& other) { return one[0] < other[0]; };
    const auto end = buffer_.begin() + held_;
    if (!std::is_sorted(buffer_.begin(), end, is_before))
      std::stable_sort(buffer_.begin(), end, is_before);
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

  void finish_in_memory() {
    sort_held();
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
                         std::span<Word> memory, const Decoding& decoding)
    : dtype_(source.layout.dtype), words_(words_of_entry(dtype_)), memory_(memory) {
  if (words_ == 2) {
    Sorter<2>(*this, decoding).sort(source, strides);
  } else {
    Sorter<3>(*this, decoding).sort(source, strides);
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
