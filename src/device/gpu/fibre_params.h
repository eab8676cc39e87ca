// The parameters of the GPU's products of fibres.
#pragma once

#include "base/fibres.h"
#include "device/gpu/params.h"

// NOLINTBEGIN(*-avoid-c-arrays): device code reads these.
namespace einfold::gpu {

// An Addressing whose origins have been gathered in `base`.
struct FibreAddressing {
  std::int64_t base, stride;
  int count;
  const void* indices[max_coordinates];
  std::int64_t strides[max_coordinates];
};

enum class FibreKernel : std::uint8_t {
  rows,         // each thread sums some results of one parent, and reads a and b where they are
  vector_rows,  // in vectors of 16 bytes
  // The same for a sparse matrix times a dense one, with 1 or 4 elements or 2 vectors a thread.
  scaled_elements,
  scaled_rows,
  scaled_vectors,
  small_tiles,  // a matrix product for each parent, through shared memory
  large_tiles,
  split_tiles,  // float32 on Hopper's tensor cores
};

inline constexpr int fibre_row_threads = 128;
inline constexpr int scaled_row_elements = 4;
inline constexpr int scaled_row_vectors = 2;
inline constexpr int fibre_split_side = 128;

constexpr TileShape fibre_tile(DType dtype, bool is_large) {
  if (is_large && dtype == DType::float32) return {2, 8, 8};  // 128x128
  if (is_large && dtype == DType::float64) return {4, 4, 8};  // 128x64
  return {2, 4, dtype == DType::complex128 ? 2 : 4};          // 64x32, 64x64
}

// The children are cut into *segments* of one length. A parent with more children than that sums
// only those in its first segment. Blocks of their own sum its share of each later one into the
// workspace, and a second kernel adds those to c in order.
struct FibreParams {
  FibreKernel kernel;
  bool has_wide_indices, accumulate, is_portable;
  bool swapped;  // the rows of a tile are b's, and a and b change places in the digits
  bool stores_pairs;

  const void* starts;
  std::int64_t origin, parents;
  const void* a;
  const void* b;
  void* c;
  std::int64_t a_stride;
  FibreAddressing in_b, in_c;

  std::int64_t segments;  // after the first; 0 if no parent is shared out
  std::uint32_t segment_log2;
  std::int64_t* owners;  // for each of them, the parent that it helps, or -1
  void* partials;        // and its sums, in the order of `results`

  Space results;               // all of c's axes
  Space rows, columns, batch;  // its three parts, for tiles
  Space terms;                 // of each child

  // A block's task is one of `tiles` parts of the results, for a segment or for some parents.
  std::uint32_t tiles, row_tiles, column_tiles;
  std::int64_t tasks;

  // For rows: `lanes` threads have adjacent results, and a team of such groups shares the terms of
  // one parent. The whole block shares those of a parent with over `team_children`.
  std::uint32_t lanes_log2, team_log2;
  std::int64_t team_children;

  Digits digits;
};

}  // namespace einfold::gpu
// NOLINTEND(*-avoid-c-arrays)
