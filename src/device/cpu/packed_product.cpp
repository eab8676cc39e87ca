#include "device/cpu/packed_product.h"

#include <algorithm>

#include "base/parallel.h"
#include "device/cpu/block_product.h"

namespace einfold::cpu {
namespace {

// Packs blocks of one operand as [matrix][panel][term][line], where a line is a row or a column.
class Packer {
 public:
  // The last line is repeated up to a multiple of `unit`: stale bytes in a vector's spare lanes
  // could be subnormal numbers, which are slow.
  Packer(const Blocking& blocking, const Boxes& lines, Index Offsets::* tensor, Index panel,
         Index unit, Index matrix_bytes)
      : line_shapes_(lines.shape_count()), k_shapes_(blocking.k.shape_count()) {
    const Index bytes = blocking.element_bytes;
    const Index panel_bytes = panel * blocking.k.volume() * bytes;
    for (int shape = 0; shape < blocking.batch.shape_count() * line_shapes_; ++shape) {
      std::vector<Offsets> positions = positions_of(lines.shape(shape % line_shapes_));
      positions.resize(round_up(count_of(positions), unit), Offsets(positions.back()));
      Moves rows;
      Index start = 0;
      for (const Offsets& matrix : positions_of(blocking.batch.shape(shape / line_shapes_))) {
        for (Index i = 0; i < count_of(positions); ++i) {
          rows.push_back({(matrix.*tensor + positions[i].*tensor) * bytes,
                          start + (i / panel * panel_bytes) + (i % panel * bytes)});
        }
        start += matrix_bytes;
      }
      for (int k_shape = 0; k_shape < k_shapes_; ++k_shape) {
        Moves terms;
        for (const Offsets& term : positions_of(blocking.k.shape(k_shape))) {
          terms.push_back({term.*tensor * bytes, count_of(terms) * panel * bytes});
        }
        movers_.emplace_back(*blocking.isa, bytes, rows, std::move(terms));
      }
    }
  }

  const Mover& mover(int batch_shape, int line_shape, int k_shape) const {
    return movers_[(((batch_shape * line_shapes_) + line_shape) * k_shapes_) + k_shape];
  }

 private:
  int line_shapes_;
  int k_shapes_;
  std::vector<Mover> movers_;
};

// Threads share no packed block, so they never wait for each other.
class PackedProduct {
 public:
  explicit PackedProduct(const KernelSpec& spec)
      : cut_(spec),
        a_packer_(cut_, cut_.m, &Offsets::a, cut_.panel_rows, cut_.kernels->vector_rows,
                  cut_.a_bytes()),
        b_packer_(cut_, cut_.n, &Offsets::b, cut_.panel_columns, 1, cut_.b_bytes()),
        multiply_(cut_) {}

  void operator()(const einfold_kernel_args& args) const {
    parallel_for(cut_.tasks(), cut_.threads, [&](Index task, int worker) {
      if (cut_.packs_on_stack()) {
        alignas(line_bytes) std::array<std::byte, stack_packing_bytes> stack;
        return run_task(args, task, stack.data());
      }
      const auto skipped = -reinterpret_cast<std::uintptr_t>(args.workspace) % line_bytes;
      run_task(args, task,
               static_cast<std::byte*>(args.workspace) + skipped + (worker * cut_.thread_bytes()));
    });
  }

 private:
  void run_task(const einfold_kernel_args& args, Index task, std::byte* packed_a) const {
    const Index bytes = cut_.element_bytes;
    const Index part = task % cut_.row_parts;
    const Boxes::Box n = cut_.n[task / cut_.row_parts % cut_.n.count()];
    const Boxes::Box batch = cut_.batch[task / cut_.row_parts / cut_.n.count()];
    const auto* a = static_cast<const std::byte*>(cut_.swapped ? args.b : args.a);
    const auto* b = static_cast<const std::byte*>(cut_.swapped ? args.a : args.b);
    std::byte* c = static_cast<std::byte*>(args.c) + ((batch.origin.c + n.origin.c) * bytes);
    std::byte* packed_b = packed_a + (cut_.batch.volume() * cut_.a_bytes());
    const Index begin = share_begin(cut_.m.count(), cut_.row_parts, part);
    const Index end = share_begin(cut_.m.count(), cut_.row_parts, part + 1);

    for (Index step = 0; step < cut_.k.count(); ++step) {
      const Boxes::Box k = cut_.k[step];
      b_packer_.mover(batch.shape, n.shape, k.shape)(
          b + ((batch.origin.b + n.origin.b + k.origin.b) * bytes), packed_b);
      for (Index i = begin; i < end; ++i) {
        const Boxes::Box m = cut_.m[i];
        a_packer_.mover(batch.shape, m.shape, k.shape)(
            a + ((batch.origin.a + m.origin.a + k.origin.a) * bytes), packed_a);
        multiply_({packed_a, packed_b, c + (m.origin.c * bytes), batch.shape, m.shape, n.shape,
                   k.shape, step > 0 || args.accumulate != 0});
      }
    }
  }

  Blocking cut_;
  Packer a_packer_;
  Packer b_packer_;
  BlockProduct multiply_;
};

}  // namespace

Index packing_bytes(KernelSpec spec) {
  spec.workspace_bytes = size_limit;
  const Blocking blocking(spec);
  return blocking.packs_on_stack() ? 0 : (blocking.threads * blocking.limit_bytes) + line_bytes;
}

Routine make_packed_product(const KernelSpec& spec) { return PackedProduct(spec); }

}  // namespace einfold::cpu
