// The canonical form of a sparse tensor: its entries, sorted and without duplicates.
//
// An entry's coordinates are one 64-bit offset, that of its element in a dense tensor with the
// given strides. So any strided view of the tensor addresses them, and the fibres along the axis
// of stride 1 are runs of entries. Other strides give the fibres in any other order of the axes.
#pragma once

#include <array>

#include "store/sparse/source.h"

namespace einfold {

class SparseArray {
 public:
  // An entry is its offset, and then its value in one word or two.
  using Word = Index;

  // The memory with which the source's entries are sorted without a file. Two thirds of that are
  // the constructor's `memory`, and the sort briefly takes the rest from the heap.
  static Index bytes_for(const SparseSource& source);

  // Duplicates are added in the order of the list. If `memory` is too small, the entries are sorted
  // and kept in the scratch folder. It must outlive this, and then have room for three entries.
  SparseArray(const SparseSource& source, std::span<const Index> strides, std::span<Word> memory,
              const Decoding& decoding, int threads = 1);

  DType dtype() const { return dtype_; }
  Index size() const { return size_; }
  Index entry_words() const { return words_; }
  Index host_bytes() const { return static_cast<Index>(memory_.size_bytes()) / 2 * 3; }
  Index spare_bytes() const { return host_bytes() / 3; }  // of those, what only the sort took

  // Finds entries by offset. A search costs the logarithm of its distance from the one before, if
  // that was for a lower offset. Each thread needs a cursor of its own.
  class Cursor {
   public:
    explicit Cursor(const SparseArray& array);
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;
    ~Cursor() = default;

    // The first entry at this offset or beyond, or null. It is valid until the next call.
    const Word* seek(Index offset);

    // The same, and as many of the entries that follow as are at hand.
    std::span<const Word> seek_run(Index offset) {
      const Word* first = seek(offset);
      if (first == nullptr) return {};
      return {first, window_ + (count_ * array_.words_)};
    }

    // Calls visit(i, value) for each entry at first + i * stride, for i below `count`. It never
    // looks at more than `count` entries.
    template <class Visit>
    void for_each_in_row(Index first, Index stride, Index count, const Visit& visit) {
      for (Index i = 0; i < count; ++i) {
        const Word* entry = seek(first + (i * stride));
        if (stride > 0) i = entry == nullptr ? count : (*entry - first) / stride;
        if (i < count && entry != nullptr && *entry == first + (i * stride))
          visit(i, reinterpret_cast<const std::byte*>(entry + 1));
      }
    }

   private:
    void load_window(Index offset);

    const SparseArray& array_;
    const Word* window_;
    Index count_;        // of the entries in the window
    Reach answered_;     // the offsets for which it has the answer
    Index latest_ = -1;  // the offset last sought, and its answer
    Index at_ = 0;
    std::array<Word, 768> loaded_;
  };

 private:
  template <size_t Words>
  class Sorter;

  Index offset_in_file(Index entry) const;

  DType dtype_;
  Index words_;  // of an entry
  Index size_ = 0;
  std::span<Word> memory_;  // the entries, or with a file the offset of every spacing_-th one
  std::optional<File> file_;
  Index spacing_ = 1;
};

}  // namespace einfold
