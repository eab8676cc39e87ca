#include "linalg/checkpoint/snapshot.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/checkpoint/digest.h"

namespace einfold::linalg {
namespace {

// These two are part of the format.
constexpr Index pages_in_region = 256;
constexpr Index page_alignment = 4 * KiB;

constexpr Index copied_at_once = MiB;

// A flush cannot be interrupted, so it must never have much to write.
constexpr Index bytes_between_flushes = 128 * MiB;

}  // namespace

StoredTile in_storage_order(const TensorView& view) {
  Axes axes = view.axes_of(view.box.extents);
  for (Axis& axis : axes) {
    if (axis.a == 0) axis.extent = 1;
  }
  sort_by_stride(axes, &Axis::a);
  return {view.storage, 0, view.dtype, view.dtype, simplify(axes)};
}

Footprint footprint_of(const TensorView& view) {
  Footprint footprint = Footprint::of(view.storage, view.span_of(view.box.extents), true);
  footprint.device = view.where();
  return footprint;
}

void Snapshot::add_region(const TensorView& region) {
  if (region.box.empty()) return;
  const StoredTile tile = in_storage_order(region);
  const Index bytes = tile.elements() * size_of(region.dtype);
  const Index page_bytes = round_up(ceil_div(bytes, pages_in_region), page_alignment);
  const Index first = std::ssize(pages_);
  for (Index begin = 0; begin < bytes; begin += page_bytes, end_ += 2 * page_bytes)
    pages_.push_back({regions_.size(), {begin, std::min(begin + page_bytes, bytes)}, end_});
  const bool ascends = std::ranges::none_of(region.strides, [](Index each) { return each < 0; });
  const Footprint footprint = footprint_of(region);
  regions_.push_back({tile,
                      footprint,
                      ascends && footprint.end - footprint.begin == bytes,
                      size_of(region.dtype),
                      page_bytes,
                      {first, std::ssize(pages_)}});
}

std::optional<std::pair<Index, Index>> Snapshot::locate(const TensorView& view, bool is_written) {
  const Footprint touched = footprint_of(view);
  const auto found = std::ranges::find_if(regions_, [&](const Region& region) {
    const Footprint& whole = region.footprint;
    return whole.device == touched.device && whole.file == touched.file &&
           whole.begin <= touched.begin && touched.end <= whole.end;
  });
  if (found == regions_.end()) return std::nullopt;
  const Footprint& whole = found->footprint;
  Span pages = is_written ? found->pages : Span{};
  if (is_written && found->is_dense) {
    pages = {pages.begin + ((touched.begin - whole.begin) / found->page_bytes),
             pages.begin + ceil_div(touched.end - whole.begin, found->page_bytes)};
  }
  for (Page& page : std::span(pages_).subspan(pages.begin, pages.size())) {
    if (!std::exchange(page.has_changed, true)) changed_bytes_ += page.bytes.size();
  }
  return std::pair(found - regions_.begin(), touched.begin - whole.begin);
}

void Snapshot::copy(const Page& page, Index offset, bool saves) {
  const Region& region = regions_[page.region];
  std::vector<std::byte> buffer(std::min(page.bytes.size(), copied_at_once));
  for (Index done = 0; done < page.bytes.size(); done += copied_at_once) {
    const Index bytes = std::min(copied_at_once, page.bytes.size() - done);
    const Index first = (page.bytes.begin + done) / region.element_bytes;
    const Index end = first + (bytes / region.element_bytes);
    if (saves) {
      region.tile.read(first, end, buffer.data());
      file_.write(buffer.data(), bytes, offset + done);
    } else {
      file_.read(buffer.data(), bytes, offset + done);
      region.tile.write(first, end, buffer.data());
    }
    copied_bytes_ += bytes;
    if (copied_bytes_ < bytes_between_flushes) continue;
    copied_bytes_ = 0;
    if (saves) file_.flush();
    check_stop(should_stop_);
  }
}

std::vector<SavedPiece> Snapshot::save() {
  std::vector<SavedPiece> all;
  for (Page& page : pages_) {
    if (std::exchange(page.has_changed, false)) {
      const bool is_first_taken = page.saved.bytes > 0 && page.saved.offset == page.offset;
      const Index offset = page.offset + (is_first_taken ? regions_[page.region].page_bytes : 0);
      copy(page, offset, true);
      replaced_.push_back(std::exchange(page.saved, piece_of(file_, offset, page.bytes.size())));
    }
    all.push_back(page.saved);
  }
  changed_bytes_ = 0;
  file_.flush();
  return all;
}

bool Snapshot::restore(std::span<const SavedPiece> saved) {
  const auto belongs = [&](const SavedPiece& piece, const Page& page) {
    const Index shift = piece.offset - page.offset;
    return piece.bytes == 0 || (piece.bytes == page.bytes.size() &&
                                (shift == 0 || shift == regions_[page.region].page_bytes));
  };
  if (!std::ranges::equal(saved, pages_, belongs)) return false;
  for (size_t i = 0; i < pages_.size(); ++i) {
    pages_[i].saved = saved[i];
    pages_[i].has_changed = false;
    if (saved[i].bytes > 0) copy(pages_[i], saved[i].offset, false);
  }
  changed_bytes_ = 0;
  return true;
}

void Snapshot::drop_replaced() {
  for (const SavedPiece& piece : std::exchange(replaced_, {})) {
    if (piece.bytes > 0) file_.discard(piece.bytes, piece.offset);
  }
}

SavedPiece Snapshot::piece_of(const File& file, Index offset, Index bytes) const {
  if (bytes == 0) return {};
  const TensorView range =
      TensorView::dense(Box::whole({bytes}), Storage::in(file, offset), DType::uint8);
  return {offset, bytes, digest_of_tile(in_storage_order(range), 1, threads_, should_stop_)};
}

bool Snapshot::is_intact(const File& file, const SavedPiece& piece) const {
  if (piece.bytes >= copied_at_once) check_stop(should_stop_);
  return piece.bytes <= file.size() - piece.offset &&
         piece_of(file, piece.offset, piece.bytes).checksum == piece.checksum;
}

}  // namespace einfold::linalg
