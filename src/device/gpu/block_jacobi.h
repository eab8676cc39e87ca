// One-sided Jacobi on many multiprocessors: which columns meet when, and when the rotations end.
//
// The columns form blocks. In a round the blocks are paired off, and each pair is one task for a
// block of threads. A crew of those threads keeps one column, and meets another at each step.
#pragma once

#include "device/gpu/small/jacobi.h"

namespace einfold::gpu {

struct BlockJacobi {
  static constexpr int most_threads = 512;

  // A member's counters, which are all the workspace there is.
  static constexpr Index counter_bytes = 384;

  template <class Real>
  static constexpr auto negligible = static_cast<Real>(least_jacobi_norm(small::epsilon<Real>));

  int order;
  int rows_for_lane, lanes;  // of a crew, whose lanes are whole warps
  int crews;                 // as many as a block has columns: 2^inner_rounds
  int inner_rounds;          // these begin a sweep, and pair the columns within each block
  int tasks;                 // in a round
  int rounds;                // in a sweep

  Index chip_bytes(DType dtype) const { return size_of(dtype) * rows_for_lane * lanes * crews; }

  // Crews form groups of `steps`, a power of two, and pass columns round within their group.
  struct Task {
    small::Match blocks;
    int width, steps;

    EINFOLD_ON_CHIP int slot(int crew, int step) const {
      return (crew & -steps) + ((crew + step) & (steps - 1));
    }
    EINFOLD_ON_CHIP int kept(int crew) const { return column(crew + (crew & -steps)); }
    EINFOLD_ON_CHIP int passed(int slot) const { return column(slot + (slot & -steps) + steps); }

    // From `order` on, columns stand for zeros.
    EINFOLD_ON_CHIP int column(int own) const {
      return own < width ? (blocks.p * width) + own : ((blocks.q - 1) * width) + own;
    }
  };

  EINFOLD_ON_CHIP Task task(int round, int number) const {
    const int outer = (round % rounds) - inner_rounds;
    if (outer < 0) return {{2 * tasks, 0, number}, crews, 1 << (-outer - 1)};
    return {{2 * tasks, outer, number}, crews, crews};
  }

  template <class T>
  EINFOLD_ON_CHIP small::PairRule<T> rule() const {
    using Real = small::RealPart<T>;
    return {order, negligible<Real>};
  }

  // `unsettled` counts the rounds up to the last one that had a large rotation.
  EINFOLD_ON_CHIP bool has_converged(int unsettled) const {
    return unsettled <= (small::most_sweeps - 1) * rounds;
  }
  EINFOLD_ON_CHIP int last_round(int unsettled) const {
    return (has_converged(unsettled) ? unsettled + rounds : small::most_sweeps * rounds) - 1;
  }
};

// `tasks` is 0 if the chip is too small for this order, or has too few multiprocessors to gain.
BlockJacobi plan_block_jacobi(const DenseCall& call, const small::Chip& chip);

}  // namespace einfold::gpu
