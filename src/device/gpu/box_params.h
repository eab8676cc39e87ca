// The parameters of the boxed product. A box is a range of every axis. Its elements of a, b and c
// pass through shared memory, so that each tensor is read or written in its own order.
#pragma once

#include "device/gpu/params.h"

// NOLINTBEGIN(*-avoid-c-arrays): device code reads these.
namespace einfold::gpu {

// Half of a block's threads multiply. Of the other half, some load and the rest store.
inline constexpr int moving_threads = 256;
inline constexpr int multiplying_warps = 8;
inline constexpr int packing_threads = 256;

// The tensor cores multiply 16 rows by 8 columns over 4 terms.
inline constexpr int fragment_rows = 16;
inline constexpr int fragment_columns = 8;
inline constexpr int fragment_terms = 4;

// The results that a warp keeps in registers, in fragments.
struct PartShape {
  int rows, columns;
};
inline constexpr PartShape part_shapes[] = {{1, 1}, {2, 1}, {1, 2}, {1, 3}, {2, 2}, {1, 5}, {2, 3},
                                            {2, 4}, {2, 5}, {2, 6}, {3, 4}, {2, 7}, {3, 5}, {2, 8}};

// Complex sums take twice the registers, which rules out the last shapes.
constexpr int part_shape_count(bool is_complex) { return is_complex ? 8 : 14; }

inline constexpr int max_box_axes = max_digits;
inline constexpr int max_box_lines = 512;  // rows, columns, terms or batches
inline constexpr int max_box_parts = 64;
inline constexpr int max_box_stages = 8;

// Of a multiprocessor's 256 KiB, shared memory takes the least of these sizes that holds a block.
// The rest is the first-level cache, through which loads narrower than a vector pass.
inline constexpr int shared_memory_sizes[] = {132 * 1024, 164 * 1024, 196 * 1024, 228 * 1024};
inline constexpr int shared_and_cache_bytes = 256 * 1024;
inline constexpr int static_shared_bytes = 7 * 1024;  // the kernel's own tables, and the system's
inline constexpr int max_box_shared_bytes = shared_memory_sizes[3] - static_shared_bytes;

inline constexpr int vector_bytes = 16;
inline constexpr int spot_bytes = 16;   // of an entry in a table of runs
inline constexpr int runs_at_once = 4;  // a thread reads this many entries before it uses one

// An element's guard is one word, with a field for each axis whose last tile is short. The top bit
// of a field is set if the element is past that axis's extent. From this bit up, the guard says
// that there is no such element in any box.
inline constexpr unsigned absent_guard = 1U << 30U;

// Arrays of three are for a, b and c. An offset or stride is in a tensor, and a place is in shared
// memory. All are in bytes.
struct BoxAxis {
  enum Role : std::uint8_t { row, column, term, batch };

  Role role = row;
  std::int64_t strides[3]{};
  int extent = 1;
  int tile = 1;  // the positions in one box
  int tiles = 1;
  std::uint32_t tile_magic = 0, tiles_magic = 0;  // to divide by these, as in a Digit
  int places[3]{};                                // from one position to the next

  // The axis's field is index * guard_unit, plus guard_bias in the last tile.
  unsigned guard_unit = 0, guard_bias = 0;
};

// One tensor's elements in a box. They are moved as `runs` of `run_length`, by groups of threads
// that take a run each. A table in shared memory says where each run starts.
struct BoxSide {
  std::uint8_t order[max_box_axes];  // innermost first, and last the axes that the tensor lacks
  std::uint8_t axis_count;           // that it has
  bool aligned;                      // its strides allow vectors
  int width;                         // the elements that a thread moves at once
  bool by_elements;                  // since the tensor's address turned out not to allow vectors
  int threads, run_length, runs, groups;
  int rounds;                // in each of which a group takes `runs_at_once` runs
  int first_entry, entries;  // of its table, whose last entries are absent runs
  int start, bytes;
  int line_place, term_place;  // from one row or column, and one term, to the next; not for c

  // An operand may be packed first: each of its boxes is then an image in the workspace of what a
  // stage holds, and loads as one bulk copy.
  bool packed;
  std::int64_t images, images_offset;

  constexpr bool loads_through_cache(int size) const {
    return !packed && width * size < vector_bytes;
  }
};

// A warp multiplies one part of a box at a time: some rows and columns of one batch, over one of
// `slices` stretches of `depth` terms. A sum of several steps has at most one part for each warp.
struct BoxParts {
  int shape;  // in part_shapes
  int part_rows, part_columns;
  int row_parts, column_parts, slices, depth, parts;
};

// A block takes boxes of results in turn, and sums each in `steps` boxes of terms. Several `stages`
// hold a and b, so that the next steps load while one multiplies.
struct BoxedParams : BoxParts {
  int axis_count;
  BoxSide sides[3];
  std::uint8_t box_order[max_box_axes];  // in which the boxes and the steps are numbered
  int boxes, steps;
  Shares shares;        // in steps
  unsigned guard_mask;  // the bits of a guard that rule an element out

  int stages, stage_bytes;

  // With 2, one box is stored while the next is completed. With 0, the results take the place of
  // the stages, and the next box waits until they are stored.
  int result_buffers;
  int loading_threads;  // those that store come next, and any others are idle
  bool pads_terms;
  int shared_bytes;

  BoxAxis axes[max_box_axes];  // last, so that all that a kernel reads lies together
};

}  // namespace einfold::gpu
// NOLINTEND(*-avoid-c-arrays)
