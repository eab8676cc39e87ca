#include "device/cpu/kernels.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/gemm_form.h"
#include "device/cpu/blas_library.h"
#include "device/cpu/blas_product.h"
#include "device/cpu/blocking.h"
#include "device/cpu/convert.h"
#include "device/cpu/packed_product.h"
#include "device/cpu/row_product.h"
#include "device/cpu/split_sum.h"
#include "device/cpu/tiny_product.h"
#include "device/cpu/update.h"

namespace einfold::cpu {
namespace {

// The thresholds were measured on Zen 4. A BLAS call costs about this many multiplications.
constexpr Index call_overhead = 256;

// Up to this many multiplications BLAS does not pack, and wins by its lower start-up cost.
constexpr Index small_product = Index{1} << 18;

// From this order on BLAS is as fast as the packed product here, and tuned for more processors.
constexpr Index least_blas_order = 512;

// BLAS may add a vector's terms one after another, which loses accuracy over a longer one.
constexpr Index longest_vector = Index{1} << 16;

// Its kernels for small products have a single running sum for each result, so they lose it sooner.
constexpr Index longest_small_sum = 1024;

// A tile needs some rows, and more than one column, to reuse anything.
constexpr Index least_tile_rows = 6;
constexpr Index least_tile_elements = 16;

// The volumes of the groups of group_axes(), which would allocate.
struct Volumes {
  explicit Volumes(const Axes& axes) {
    for (const Axis& axis : axes) {
      Index& kept = axis.a == 0 ? n : batch;
      Index& group = axis.b == 0 ? m : kept;
      (axis.c == 0 ? k : group) *= axis.extent;
    }
  }

  Index batch = 1, m = 1, n = 1, k = 1;
};

// Whether both operands, padded to whole panels, fit the stack however a packed product is cut.
bool is_tiny_to_pack(const KernelSpec& spec) {
  const auto [batch, m, n, k] = Volumes(spec.axes);
  const Index bytes = size_of(spec.input_type);
  const Index lines = m + n + (max_tile_vectors * max_vector_bytes / bytes) + max_tile_columns;
  return batch * k <= stack_packing_bytes / bytes / lines;
}

// Nothing unless BLAS is the fastest way.
std::optional<GemmForm> form_for_blas(const KernelSpec& spec) {
  const auto [batch, m, n, k] = Volumes(spec.axes);
  const Index work = m * n * k;
  const bool by_vector = std::min(m, n) == 1 && k <= longest_vector;
  const bool is_small = work <= small_product && k <= longest_small_sum;
  if (is_blas_type(spec.input_type) && m * n > 1 && work >= call_overhead &&
      (is_small || by_vector || std::min({m, n, k}) >= least_blas_order)) {
    GemmForm form = find_gemm_form(spec.axes);
    if (form.m * form.n * form.k == work && load_blas_if_ample()) return form;
  }
  return std::nullopt;
}

bool fills_tiles(const KernelSpec& spec) {
  const auto [batch, m, n, k] = Volumes(spec.axes);
  return std::min(m, n) > 1 && std::max(m, n) >= least_tile_rows && m * n >= least_tile_elements;
}

}  // namespace

Routine make_routine(const KernelSpec& spec) {
  if (spec.operation == EINFOLD_ZERO) return make_zero(spec);
  if (spec.operation == EINFOLD_CONVERT) return make_convert(spec);
  if (spec.operation == EINFOLD_CONJUGATE) return make_conjugate(spec);
  if (spec.operation == EINFOLD_UPDATE) return make_update(spec);
  if (splits_sum(spec, spec.workspace_bytes)) return make_split_sum(spec);
  if (spec.operation != EINFOLD_PRODUCT) return make_row_product(spec);
  if (auto form = form_for_blas(spec)) return make_blas_product(spec, std::move(*form));
  if (!fills_tiles(spec)) return make_row_product(spec);
  const auto [batch, m, n, k] = Volumes(spec.axes);
  return is_tiny_product(spec.input_type, batch, m, n, k) ? make_tiny_product(spec)
                                                          : make_packed_product(spec);
}

Index wanted_workspace(const KernelSpec& spec) {
  if (splits_sum(spec, size_limit)) return split_sum_bytes(spec);
  if (spec.operation != EINFOLD_PRODUCT || is_tiny_to_pack(spec)) return 0;
  return fills_tiles(spec) && !form_for_blas(spec) ? packing_bytes(spec) : 0;
}

void copy_rows(const einfold_copy& copy) {
  for (Index row = 0; row < copy.rows; ++row) {
    std::memcpy(static_cast<std::byte*>(copy.target) + (row * copy.target_pitch),
                static_cast<const std::byte*>(copy.source) + (row * copy.source_pitch),
                copy.row_bytes);
  }
}

}  // namespace einfold::cpu
