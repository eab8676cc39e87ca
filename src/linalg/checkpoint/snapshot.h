// A copy in a file of all the memory that a driver's steps write. Each region of it is cut into
// pages, and each page has two places in the file. A save writes the pages that have changed to
// their other places, so the last save stays whole until the next is committed.
#pragma once

#include <functional>
#include <optional>

#include "linalg/checkpoint/saved_steps.h"
#include "runtime/box.h"
#include "runtime/dispatcher.h"

namespace einfold::linalg {

// A view's distinct elements, in the order of their storage. It must not be empty.
StoredTile in_storage_order(const TensorView& view);

Footprint footprint_of(const TensorView& view);

class Snapshot {
 public:
  Snapshot(const File& file, int threads, std::function<bool()> should_stop)
      : file_(file), threads_(threads), should_stop_(std::move(should_stop)) {}

  void add_region(const TensorView& region);
  Index bytes() const { return end_ / 2; }

  // The number of the region that holds the view, and the view's offset in it. Nothing if there is
  // none. With `is_written`, the view's pages count as changed.
  std::optional<std::pair<Index, Index>> locate(const TensorView& view, bool is_written);
  Index changed_bytes() const { return changed_bytes_; }

  // No work on the regions may be pending during these. restore() fails for other regions' pages.
  std::vector<SavedPiece> save();
  bool restore(std::span<const SavedPiece> saved);

  // Gives back the disk space of what save() has replaced.
  void drop_replaced();

  // That range of any file, with its checksum.
  SavedPiece piece_of(const File& file, Index offset, Index bytes) const;
  bool is_intact(const File& file, const SavedPiece& piece) const;

 private:
  struct Region {
    StoredTile tile;
    Footprint footprint;
    bool is_dense;  // or else a write anywhere counts for all its pages
    Index element_bytes;
    Index page_bytes;
    Span pages;
  };
  struct Page {
    size_t region;
    Span bytes;    // of the region's elements, laid end to end
    Index offset;  // of its first place, which the second follows
    SavedPiece saved{};
    bool has_changed = false;
  };

  void copy(const Page& page, Index offset, bool saves);

  const File& file_;
  int threads_;
  std::function<bool()> should_stop_;
  std::vector<Region> regions_;
  std::vector<Page> pages_;
  std::vector<SavedPiece> replaced_;
  Index end_ = 0;
  Index changed_bytes_ = 0;
  Index copied_bytes_ = 0;
};

}  // namespace einfold::linalg
