// A small factorization -> how many threads take each matrix, and where they keep it.
#pragma once

#include "base/dense.h"

namespace einfold::gpu::small {

inline constexpr int most_threads = 512;  // of a team
inline constexpr int least_block_threads = 64;

struct Chip {
  Index bytes;  // the shared memory that one block can have
  int multiprocessors;
};

// Simulated GPUs have little, so that small tests also reach the routes of larger matrices.
inline constexpr Chip simulated_chip{8 * KiB, 1};
inline constexpr Chip reference_chip{226 * KiB, 132};  // an H100

struct Operand {
  void* data;
  Index row_stride, column_stride, member_stride;
  int rows, columns;
  int width_shift;  // 2^this threads lie along its densest dimension
  bool by_rows;
  bool conjugated;
};

// All that a kernel is told. A member's memory is counted in elements.
struct Job {
  Operand a, first, second, third;  // those after the status, in the order of base/dense.h
  std::int32_t* status;
  Index status_stride;
  std::int32_t* alarm;  // or null
  Index members;
  void* workspace;  // holds the members if the chip cannot
  int first_value;

  int threads, lanes;  // powers of two
  int leading, basis_at, basis_leading, vectors_at, vector_length, elements;

  int block_threads() const {
    return threads < least_block_threads ? least_block_threads : threads;
  }
};

// 0 if a member fits on the chip.
Index workspace_bytes(const DenseCall& call, const Chip& chip);

Job plan(const DenseCall& call, const Chip& chip);

}  // namespace einfold::gpu::small
