// The parameters of the GPU kernels: plain data that the host fills in and a launch passes by
// value.
#pragma once

#include <cstdint>

// NOLINTBEGIN(*-avoid-c-arrays): device code reads these.
namespace einfold::gpu {

inline constexpr int block_threads = 256;

// Positions are numbered in 31 bits, so that they divide quickly. Offsets have 64. A kernel with
// more positions in one space, or more axes than this, is split into several launches.
inline constexpr std::int64_t max_positions = (std::int64_t{1} << 31) - (1 << 16);
inline constexpr int max_digits = 36;

// An axis. position / extent is the high word of position * magic, shifted.
struct Digit {
  std::uint32_t extent, magic;
  std::int64_t a, b, c;
};

// Some axes, walked as one index with the first fastest.
struct Space {
  std::uint32_t volume = 1;
  std::uint16_t first = 0, count = 0;
};

struct Digits {
  Digit at[max_digits];
};

// Two spaces that a tile covers `x_tile` by `y_tile`. The target runs along x, and the source along
// y unless that is empty, so that both are accessed in runs although their orders differ.
struct Plane {
  Space x{}, y{};
  std::uint32_t x_tile = 1, y_tile = 1;
  std::uint32_t x_tiles = 1, tiles = 1;
};

// Several blocks can share a long sum. Each then writes its own copy of c, `stride` apart.
struct Shares {
  std::uint32_t count = 1;
  std::uint32_t length = 0;
  std::int64_t stride = 0;
};

// With an empty y, the elements are simply taken in order.
struct CopyParams {
  Plane plane;
  Digits digits;
};

inline constexpr int copy_tile = 2048;
inline constexpr int copy_tile_run = 32;

// `lanes` threads work on each element of c, and read a and b where they are.
struct DotParams {
  Space results, terms;

  // Outer axes of the results, for short sums only. A thread finds its place in `results` once, and
  // uses it for `dot_repeats` positions of these. With many axes that is most of its work.
  Space repeats;

  Shares shares;
  std::uint32_t lanes_log2;
  bool lanes_adjacent;
  bool multiplies;
  Digits digits;
};

inline constexpr int dot_short_terms = 7;
inline constexpr int dot_repeats = 16;

// b is small and held in shared memory. Each thread streams rows of a into rows of c.
struct SkinnyParams {
  Space rows, columns, terms, batch;
  std::uint32_t width;  // the columns in a thread's registers
  Digits digits;
};

inline constexpr int skinny_shared_bytes = 40 * 1024;
inline constexpr int skinny_rows_per_thread = 2;

// The rows of c with the operand a, or its columns with b.
struct TiledSide {
  Plane plane;

  // Adjacent threads load 2^this lines before they move to the next term.
  std::uint32_t run_log2;

  // For float32: each thread sums four adjacent lines, and they are loaded 16 bytes at a time.
  bool in_fours, vector_loads;
};

// A matrix product by tiles in shared memory, which are gathered from any strides.
struct TiledParams {
  TiledSide rows, columns;
  Space terms, batch;
  Shares shares;
  std::uint32_t shape;  // in tile_shapes
  std::uint32_t stages;
  bool portable;  // with no instruction that only NVIDIA has
  bool vector_stores;
  bool only_if_flagged;  // by a word at the start of the workspace that is not 0
  Digits digits;
};

inline constexpr int tile_depth = 16;

// A single-precision product on Hopper's tensor cores. Each number is split exactly into three
// bfloat16 pieces, and of their nine products the six that reach float32's precision are summed. A
// complex product is a real one with twice the terms and twice the columns.
struct SplitParams {
  Space rows, columns, terms, batch;
  Shares shares;  // in steps
  std::uint32_t row_tiles, column_tiles, steps;
  std::int64_t a_offset, b_offset;  // of the pieces in the workspace, which starts with a flag
  Digits digits;
};

inline constexpr int split_rows = 128;
inline constexpr int split_columns = 192;
inline constexpr int split_step = 32;                    // terms
inline constexpr int split_line_bytes = split_step * 6;  // of one row or column in one step

// Each of 8 warps has 8 x 4 threads, and each thread `thread_rows` x `thread_columns` elements.
struct TileShape {
  int row_warps, thread_rows, thread_columns;

  constexpr int rows() const { return row_warps * 8 * thread_rows; }
  constexpr int columns() const { return 8 / row_warps * 4 * thread_columns; }
};

enum class TileFamily : std::uint8_t { float32, float64, complex64, other };
inline constexpr int shapes_per_family = 4;

// Portable kernels are built for this shape alone.
inline constexpr int portable_shape = 3;

// Repeats fill the families that need fewer.
inline constexpr TileShape tile_shapes[4][shapes_per_family] = {
    {{8, 4, 6}, {4, 4, 8}, {2, 8, 6}, {2, 8, 8}},  // 256x24, 128x64, 128x96, 128x128
    {{8, 2, 6}, {8, 2, 8}, {2, 4, 6}, {4, 4, 8}},  // 128x24, 128x32, 64x96, 128x64
    {{8, 2, 4}, {4, 4, 4}, {2, 4, 4}, {4, 4, 8}},  // 128x16, 128x32, 64x64, 128x64
    {{2, 4, 4}, {2, 4, 4}, {2, 4, 4}, {2, 4, 4}},  // 64x64
};

}  // namespace einfold::gpu
// NOLINTEND(*-avoid-c-arrays)
