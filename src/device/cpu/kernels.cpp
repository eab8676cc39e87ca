#include "device/cpu/kernels.h"

#include <algorithm>
#include <cstring>

#include "base/gemm_form.h"
#include "device/cpu/blas_product.h"
#include "device/cpu/convert.h"
#include "device/cpu/loop_product.h"
#include "device/cpu/packed_product.h"

namespace einfold::cpu {
namespace {

enum class Method : std::uint8_t { loops, blas, packed };

// A BLAS call costs about as much as this many multiplications.
constexpr Index call_overhead = 256;

// With matrices of this order or more, packing other axes into them gains nothing.
constexpr Index efficient_order = 64;

// Packing pays when each packed element is used about this often.
constexpr Index least_reuse = 4;

Method choose_method(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT) return Method::loops;
  const Groups groups = group_axes(spec.axes);
  const Index m = volume_of(groups.m);
  const Index n = volume_of(groups.n);
  const Index k = volume_of(groups.k);
  if (is_blas_type(spec.input_type) && m * n > 1 && m * n * k >= call_overhead) {
    const GemmForm form = find_gemm_form(spec.axes);
    const Index rows = form.swapped ? form.n : form.m;
    const Index columns = form.swapped ? form.m : form.n;
    if (rows >= std::min(m, efficient_order) && columns >= std::min(n, efficient_order) &&
        form.k >= std::min(k, efficient_order)) {
      return Method::blas;
    }
  }
  const bool reused = std::min({m, n, k}) >= least_reuse && m * n * k >= 4 * call_overhead;
  return reused ? Method::packed : Method::loops;
}

}  // namespace

Routine make_routine(const KernelSpec& spec) {
  if (spec.operation == EINFOLD_ZERO) return make_zero(spec);
  if (spec.operation == EINFOLD_CONVERT) return make_convert(spec);
  const Method method = choose_method(spec);
  if (method == Method::blas) return make_blas_product(spec);
  if (method == Method::packed && spec.workspace_bytes >= least_packing_bytes) {
    return make_packed_product(spec);
  }
  return make_loop_product(spec);
}

Index wanted_workspace(const KernelSpec& spec) {
  return choose_method(spec) == Method::packed ? packing_bytes(spec) : 0;
}

void copy_rows(const einfold_copy& copy) {
  for (Index row = 0; row < copy.rows; ++row) {
    std::memcpy(static_cast<std::byte*>(copy.target) + (row * copy.target_pitch),
                static_cast<const std::byte*>(copy.source) + (row * copy.source_pitch),
                copy.row_bytes);
  }
}

}  // namespace einfold::cpu
