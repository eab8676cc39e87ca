// The eigensolver's work on the band: a panel of the first stage, and bulge chasing.
#include <cblas.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "base/eigh_sizes.h"
#include "base/parallel.h"
#include "device/cpu/blas_library.h"
#include "device/cpu/dense.h"
#include "device/cpu/eigh.h"
#include "device/cpu/lapack.h"

namespace einfold::cpu {
namespace {

template <class T>
struct Columns {
  T* data;
  Index rows, columns, leading;

  explicit Columns(const DenseOperand& operand)
      : data(operand.member<T>(0)),
        rows(operand.rows),
        columns(operand.columns),
        leading(blas_form(operand).leading) {}
  T& operator()(Index row, Index column) const { return data[row + (column * leading)]; }
};

template <class T>
using Short = std::array<T, full_band>;

template <class T>
void factor_panel(const Columns<T>& a, const Columns<T>& band, const Columns<T>& t) {
  const Index top = std::min(band.rows / 2, a.rows);
  const Index count = std::min(a.rows - top, a.columns);
  for (Index j = 0; j < t.columns; ++j) std::fill_n(&t(0, j), t.rows, T{});
  if (count > 0) {
    std::vector<T> work(count * a.columns);
    EINFOLD_LAPACK(geqrt)
    (LAPACK_COL_MAJOR, a.rows - top, a.columns, count, &a(top, 0), a.leading, t.data, t.leading,
     work.data());
  }
  for (Index j = 0; j < a.columns; ++j) {
    for (Index i = 0; i <= std::min(top + j, a.rows - 1); ++i) {
      if (i >= j) band(i - j, j) = a(i, j);
      a(i, j) = i == top + j ? 1 : 0;
    }
    std::fill(&t(j + 1, j), &t(t.rows, j), T{});
  }
}

// D = H^H D H = D - v w^H - w v^H, on the lower triangle.
template <class T>
void reflect_diagonal(T* d, Index leading, Index order, const Short<T>& v, T tau) {
  Short<T> w{};
  const T one = 1;
  const T zero = 0;
  EINFOLD_CBLAS_AS(symv, hemv)
  (CblasColMajor, CblasLower, order, cblas_scalar(one), d, leading, v.data(), 1, cblas_scalar(zero),
   w.data(), 1);
  RealOf<T> form = 0;
  for (Index i = 0; i < order; ++i) form += std::real(conjugate(v[i]) * w[i]);
  for (Index i = 0; i < order; ++i) w[i] = (tau * w[i]) - (form * std::norm(tau) / 2 * v[i]);
  const T minus_one = -1;
  EINFOLD_CBLAS_AS(syr2, her2)
  (CblasColMajor, CblasLower, order, cblas_scalar(minus_one), v.data(), 1, w.data(), 1, d, leading);
}

// D = H^H D G, where H is given, and G, which replaces it, clears the first row.
template <class T>
void reflect_square(T* d, Index leading, Index order, Short<T>& v, T& tau, Short<T>& work) {
  EINFOLD_LAPACK(larfx)
  (LAPACK_COL_MAJOR, 'L', order, order, v.data(), conjugate(tau), d, leading, work.data());
  for (Index j = 0; j < order; ++j) v[j] = conjugate(std::exchange(d[j * leading], T{}));
  EINFOLD_LAPACK(larfg)(order, v.data(), v.data() + 1, 1, &tau);
  d[0] = std::exchange(v[0], T{1});
  EINFOLD_LAPACK(larfx)
  (LAPACK_COL_MAJOR, 'R', order - 1, order, v.data(), tau, d + 1, leading, work.data());
}

template <class T>
struct Chase {
  Columns<T> band, left_reflectors, right_reflectors;
  bool is_hermitian;
};

// Each step applies the previous reflector to the block left of the diagonal, which makes a bulge.
// A new reflector clears the bulge's first column, and later sweeps clear its other columns.
template <class T, class Await>
void sweep(const Chase<T>& job, Index s, const Await& await_step) {
  const Columns<T>& band = job.band;
  const Index width = band.rows / 2;
  const Index leading = band.leading - 1;  // of the band seen as a dense matrix
  Short<T> v{};
  Short<T> work{};
  T tau{};
  for (Index first = s + 1; first < band.columns; first += width) {
    await_step();
    const Index rows = std::min(width, band.columns - first);
    const Index columns = first == s + 1 ? 1 : width;
    T* left = &band(columns, first - columns);
    const auto reflect = [&](char side, Index skipped, T factor) {
      EINFOLD_LAPACK(larfx)
      (LAPACK_COL_MAJOR, side, rows, columns - skipped, v.data(), factor,
       left + (skipped * leading), leading, work.data());
    };
    reflect('R', 0, tau);
    EINFOLD_LAPACK(larfg)(rows, left, left + 1, 1, &tau);
    v[0] = 1;
    for (Index i = 1; i < rows; ++i) v[i] = std::exchange(left[i], T{});
    if (columns > 1) reflect('L', 1, conjugate(tau));
    const auto store = [&](const Columns<T>& reflectors) {
      for (Index i = 0; i < rows && reflectors.rows > 0; ++i) {
        reflectors(first + i, s) = i == 0 ? tau : v[i];
      }
    };
    store(job.left_reflectors);
    job.is_hermitian ? reflect_diagonal(&band(0, first), leading, rows, v, tau)
                     : reflect_square(&band(0, first), leading, rows, v, tau, work);
    store(job.right_reflectors);
  }
}

// Each sweep stays two steps behind the previous sweep. Threads take the sweeps in order, so the
// sweep that a thread waits for is always running.
template <class T>
void chase(const Chase<T>& job, Index sweeps, int most_threads) {
  const Columns<T>& band = job.band;
  const Index useful = band.rows < full_band ? 1 : band.columns / band.rows / 4;
  const auto threads = static_cast<int>(std::clamp<Index>(useful, 1, most_threads));
  std::vector<std::atomic<Index>> finished(sweeps);
  std::atomic<Index> dealt = 0;
  parallel_for(threads, threads, [&](Index, int) {
    for (Index s = dealt++; s < sweeps; s = dealt++) {
      Index step = 0;
      sweep(job, s, [&] {
        finished[s].store(step, std::memory_order_release);
        while (s > 0 && finished[s - 1] < step + 2) std::this_thread::yield();
        ++step;
      });
      finished[s] = size_limit;
    }
  });
}

}  // namespace

void run_band_stage(const DenseCall& call) {
  const BlasLease lease(call.routine == Dense::band_panel ? 1 : call.threads);
  visit_blas_type(call.dtype(), [&]<class T>(T) {
    const Columns<T> first(call.operands[0]);
    const Columns<T> second(call.operands[1]);
    if (call.routine == Dense::band_panel) {
      return factor_panel(first, second, Columns<T>(call.operands[2]));
    }
    chase(Chase<T>{first, second, Columns<T>(call.operands[3]), !is_bidiagonal_chase(call)},
          call.integers[0], lease.threads());
  });
}

}  // namespace einfold::cpu
