#include "device/cpu/packed_product.h"

#include "base/parallel.h"
#include "device/cpu/arithmetic.h"
#include "device/cpu/blas.h"

namespace einfold::cpu {
namespace {

constexpr Index max_block = 256;

struct Blocking {
  Groups groups;
  Index m, n, k;
  int threads;

  explicit Blocking(const KernelSpec& spec)
      : groups(group_axes(spec.axes)),
        m(even_block(volume_of(groups.m))),
        n(even_block(volume_of(groups.n))),
        k(even_block(volume_of(groups.k))),
        threads(threads_for(volume_of(spec.axes), multiplication_grain, spec.threads)) {}

  static Index even_block(Index extent) { return ceil_div(extent, ceil_div(extent, max_block)); }
  Index thread_elements() const { return round_up((m * k) + (k * n) + (m * n), 16); }
  Index bytes(DType dtype) const { return threads * thread_elements() * size_of(dtype); }
};

// The offsets of a block of positions in one group of axes.
struct Positions {
  std::array<Offsets, max_block> at;
  Index count = 0;

  void fill(const Axes& axes, Index begin, Index block) {
    count = std::min(block, volume_of(axes) - begin);
    Odometer position(axes, begin);
    for (Index i = 0; i < count; ++i, position.advance()) at[i] = *position;
  }
};

// Calls visit(offset in the tensor, offset in the column-major block), walking the tensor's memory
// in the better of the two orders.
template <class Visit>
void walk_block(const Positions& rows, const Positions& columns, Index Offsets::* tensor,
                const Visit& visit) {
  const auto step = [&](const Positions& positions) {
    return positions.count < 2 ? size_limit
                               : std::abs(positions.at[1].*tensor - positions.at[0].*tensor);
  };
  const bool down = step(rows) <= step(columns);
  const Positions& inner = down ? rows : columns;
  const Positions& outer = down ? columns : rows;
  const Index inner_stride = down ? 1 : rows.count;
  const Index outer_stride = down ? rows.count : 1;
  for (Index j = 0; j < outer.count; ++j) {
    for (Index i = 0; i < inner.count; ++i) {
      visit((outer.at[j].*tensor) + (inner.at[i].*tensor), (j * outer_stride) + (i * inner_stride));
    }
  }
}

template <class T>
void multiply(Index m, Index n, Index k, const T* a, const T* b, T* c, bool accumulate) {
  if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
    gemm(GemmForm{.k = k, .lda = m, .ldb = k, .ldc = m}, m, n, a, b, c, accumulate);
  } else {
    if (!accumulate) std::fill_n(c, m * n, T{});
    for (Index j = 0; j < n; ++j) {
      for (Index p = 0; p < k; ++p) {
        const T weight = b[p + (j * k)];
        T* column = c + (j * m);
        for (Index i = 0; i < m; ++i) column[i] = multiply_add(a[i + (p * m)], weight, column[i]);
      }
    }
  }
}

template <class T>
class PackedProduct {
 public:
  explicit PackedProduct(const KernelSpec& spec) : block_(spec) {
    while (block_.bytes(spec.input_type) > spec.workspace_bytes) {
      Index& wider = block_.m > block_.n ? block_.m : block_.n;
      Index& largest = wider > block_.k ? wider : block_.k;
      if (largest <= 32 && block_.threads > 1) {
        block_.threads /= 2;
      } else {
        largest = ceil_div(largest, 2);
      }
    }
  }

  void operator()(const einfold_kernel_args& args) const {
    const Groups& groups = block_.groups;
    const Index row_blocks = ceil_div(volume_of(groups.m), block_.m);
    const Index blocks = row_blocks * ceil_div(volume_of(groups.n), block_.n);
    parallel_for(blocks * volume_of(groups.batch), block_.threads, [&](Index task, int worker) {
      compute_block(args, *Odometer(groups.batch, task / blocks), task % row_blocks * block_.m,
                    task % blocks / row_blocks * block_.n,
                    static_cast<T*>(args.workspace) + (worker * block_.thread_elements()));
    });
  }

 private:
  void compute_block(const einfold_kernel_args& args, Offsets batch, Index row, Index column,
                     T* packed_a) const {
    const T* a = static_cast<const T*>(args.a) + batch.a;
    const T* b = static_cast<const T*>(args.b) + batch.b;
    T* c = static_cast<T*>(args.c) + batch.c;
    T* packed_b = packed_a + (block_.m * block_.k);
    T* packed_c = packed_b + (block_.k * block_.n);
    Positions rows;
    Positions columns;
    Positions terms;
    rows.fill(block_.groups.m, row, block_.m);
    columns.fill(block_.groups.n, column, block_.n);
    for (Index k = 0; k < volume_of(block_.groups.k); k += block_.k) {
      terms.fill(block_.groups.k, k, block_.k);
      walk_block(rows, terms, &Offsets::a, [&](Index from, Index to) { packed_a[to] = a[from]; });
      walk_block(terms, columns, &Offsets::b,
                 [&](Index from, Index to) { packed_b[to] = b[from]; });
      multiply(rows.count, columns.count, terms.count, packed_a, packed_b, packed_c, k > 0);
    }
    walk_block(rows, columns, &Offsets::c, [&](Index to, Index from) {
      c[to] = args.accumulate != 0 ? add(c[to], packed_c[from]) : packed_c[from];
    });
  }

  Blocking block_;
};

}  // namespace

Index packing_bytes(const KernelSpec& spec) {
  return std::max(least_packing_bytes, Blocking(spec).bytes(spec.input_type));
}

Routine make_packed_product(const KernelSpec& spec) {
  return visit_arithmetic(spec.input_type,
                          [&]<class T>(T) -> Routine { return PackedProduct<T>(spec); });
}

}  // namespace einfold::cpu
