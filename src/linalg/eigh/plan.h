// The two stages' block sizes and the places of their data, from shapes and budgets alone.
#pragma once

#include "linalg/slabs.h"

namespace einfold::linalg::two_stage {

struct Plan {
  Team& team;  // whose ranks own the blocks. Every rank makes the same calls.
  Index order;
  DType dtype;
  std::vector<Worker*> workers;  // lead() holds the panels, the band and the secular roots
  int sides;                     // 1 for eigh; 2 for the SVD, whose left and right factors differ

  Index band;             // the half-width
  Index panel;            // the width of a trailing update; a multiple of `band`
  Index block;            // the width of a stored block of columns; a multiple of `panel`
  Index leaf;             // the largest tridiagonal matrix that is not divided
  Index padding;          // large matrices have a multiple of this many rows
  bool keeps_reflectors;  // in lead()'s memory, rather than from allocate_home()

  Worker& lead() const { return *workers.front(); }
  bool is_complex() const { return kind_of(dtype) == Kind::complex; }
  Index column_bytes() const { return round_up(order, padding) * size_of(dtype); }

  Matrix allocate(Worker& worker, Index rows, Index columns) const {
    return worker.allocate(dtype, round_up(rows, padding), columns).row_range(0, rows);
  }

  // As Session::allocate_home(). On the CPU it leaves room for the least working buffers.
  Matrix allocate_home(DType type, Index rows, Index columns) const;

  // The blocks of a lower triangle each reach from the diagonal to the last row.
  Index block_count() const { return ceil_div(order, block); }
  Index block_rows(Index number) const { return order - (number * block); }
  Index block_columns(Index number) const { return std::min(block, block_rows(number)); }
  Index block_bytes(Index number) const;
  Index triangle_bytes() const;

  SlabPlan slabs_for(const Matrix& vectors) const;
  SlabPlan slabs_to_apply(const Matrix& x) const;  // of right sides, for two_stage_apply()
  Index least_slab() const;
};

// `device` is where the matrix is, and `vectors` may be empty.
Plan make_plan(Team& team, Index order, DType dtype, DeviceId device, const Matrix& vectors,
               int sides = 1);

// At this many columns the products of a merge run near their peak rate.
inline constexpr Index merge_columns = 4096;

}  // namespace einfold::linalg::two_stage
