#include "contract/run/result_tile.h"

#include <algorithm>
#include <array>

#include "contract/schedule/walker.h"
#include "device/cpu/kernels.h"

namespace einfold {
namespace {

// Pieces are on the stack, which no budget counts.
struct alignas(64) Bytes {
  std::array<std::byte, 64 * KiB> bytes;
};

// The last operation is the one that writes to the home.
StoredTile find_tile(const Stage& stage, int device, Index iteration,
                     std::span<const Storage> storages) {
  Walker walker(stage, device, {iteration, iteration + 1});
  if (!walker.next()) return {{}, 0, DType::uint8, DType::uint8, {{0, 1, 0, 1}}};  // not visited
  while (walker.op_index() + 1 < count_of(stage.ops) && walker.next()) {
  }
  std::vector<Index> extents;
  walker.extents(extents);
  const Access& home = walker.op().c;

  return {storages[home.storage], walker.byte_offset(home), home.dtype, home.dtype,
          simplify(home.axes_of(project(extents, home.dimensions)))};
}

}  // namespace

ResultTile::ResultTile(const Stage& stage, int device, Index iteration,
                       std::span<const Storage> storages)
    : dtype_(stage.ops.back().c.dtype), tile_(find_tile(stage, device, iteration, storages)) {}

template <class Visit>
void ResultTile::for_each_piece(const Visit& visit) const {
  const Index size = size_of(dtype_);
  const Index length = Index{sizeof(Bytes)} / size;
  for (Index begin = 0; begin < tile_.elements(); begin += length) {
    const Index end = std::min(begin + length, tile_.elements());
    visit(Span{begin, end}, begin * size, (end - begin) * size);
  }
}

void ResultTile::clear() const {
  static const Bytes zeros{};
  for_each_piece([&](Span piece, Index /*at*/, Index /*bytes*/) {
    tile_.write(piece.begin, piece.end, zeros.bytes.data());
  });
}

void ResultTile::copy_to(const File& file, Index offset) const {
  Bytes own;
  for_each_piece([&](Span piece, Index at, Index bytes) {
    tile_.read(piece.begin, piece.end, own.bytes.data());
    file.write(own.bytes.data(), bytes, offset + at);
  });
}

void ResultTile::add_from(const File& file, Index offset) const {
  Bytes own;
  Bytes added;
  for_each_piece([&](Span piece, Index at, Index bytes) {
    tile_.read(piece.begin, piece.end, own.bytes.data());
    file.read(added.bytes.data(), bytes, offset + at);
    cpu::make_routine({EINFOLD_SUM, dtype_, dtype_, simplify(Axes{{piece.size(), 1, 0, 1}})})(
        {added.bytes.data(), nullptr, own.bytes.data(), nullptr, 1});
    tile_.write(piece.begin, piece.end, own.bytes.data());
  });
}

}  // namespace einfold
