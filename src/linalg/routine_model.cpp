#include "linalg/routine_model.h"

#include <algorithm>

#include "device/gpu/card.h"

namespace einfold::linalg {
namespace {

// A routine reaches a share of a product's rate. On a GPU it also takes a fixed time for each
// column, since columns depend on each other. On an H200 the estimates are 0.7 to 1.4
// times the measured time. On 16 cores of a CPU they are 2 to 8 times too low.
struct Pace {
  double cpu_share, gpu_share, gpu_column_seconds;
};

Pace pace_of(Dense routine) {
  switch (routine) {
    case Dense::potrf: return {0.6, 0.6, 4e-7};
    case Dense::getrf: return {0.6, 0.6, 3e-6};
    case Dense::geqrf:
    case Dense::orgqr: return {0.5, 0.5, 3e-6};
    case Dense::eigh: return {0.4, 0.1, 1e-5};
    case Dense::svd_fast:
    case Dense::svd_safe: return {0.4, 0.15, 4e-5};
    case Dense::block_jacobi: return {0.1, 0.15, 1e-5};
    case Dense::band_panel: return {0.2, 0.1, 5e-6};
    case Dense::chase:
    case Dense::secular: return {0.1, 0.02, 0};
    case Dense::unchase: return {0.5, 0.45, 0};
    default: return routine >= Dense::small_cholesky ? Pace{0.1, 0.02, 2e-6} : Pace{0.85, 0.85, 0};
  }
}

// On a GPU, whatever the operands' type.
bool computes_in_double(const DenseCall& call) {
  return call.routine == Dense::band_panel || call.routine == Dense::chase ||
         (call.routine == Dense::unchase && call.integers[1] == 0);
}

}  // namespace

double routine_seconds(const DenseCall& call, const Matrix& first, double flops, const Rates& rates,
                       bool on_cpu) {
  const Pace pace = pace_of(call.routine);
  const bool widens = gpu::has_slow_float64(rates) && computes_in_double(call);
  const auto columns = static_cast<double>(std::min(first.rows(), first.columns()));
  return rates.step_seconds(flops / (on_cpu ? pace.cpu_share : pace.gpu_share),
                            2.0 * static_cast<double>(first.bytes()),
                            widens ? DType::float64 : first.dtype) +
         (on_cpu ? 0 : columns * pace.gpu_column_seconds);
}

}  // namespace einfold::linalg
