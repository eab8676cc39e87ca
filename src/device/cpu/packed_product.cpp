#include "device/cpu/packed_product.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"
#include "device/cpu/arithmetic.h"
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
      rows.reserve(positions.size() * blocking.batch.volume());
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
        terms.reserve(blocking.k.volume());
        for (const Offsets& term : positions_of(blocking.k.shape(k_shape))) {
          terms.push_back({term.*tensor * bytes, count_of(terms) * panel * bytes});
        }
        copies_.emplace_back(*blocking.isa, bytes, rows, std::move(terms));
      }
    }
  }

  const BlockCopy& copy_for(int batch_shape, int line_shape, int k_shape) const {
    return copies_[(((batch_shape * line_shapes_) + line_shape) * k_shapes_) + k_shape];
  }

 private:
  int line_shapes_;
  int k_shapes_;
  std::vector<BlockCopy> copies_;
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
    const Index ranges = std::min(cut_.tasks(), tasks_per_thread * cut_.threads);
    parallel_for(ranges, cut_.threads, [&](Index range, int worker) {
      const Index begin = share_begin(cut_.tasks(), ranges, range);
      const Index end = share_begin(cut_.tasks(), ranges, range + 1);
      if (cut_.packs_on_stack()) {
        alignas(line_bytes) std::array<std::byte, stack_packing_bytes> stack;
        return run_tasks(args, begin, end, stack.data());
      }
      const auto skipped = -reinterpret_cast<std::uintptr_t>(args.workspace) % line_bytes;
      run_tasks(args, begin, end,
                static_cast<std::byte*>(args.workspace) + skipped + (worker * cut_.thread_bytes()));
    });
  }

 private:
  // The loops of a task are over the boxes of k, and within that over its share of those of m.
  struct Place {
    Index task, k, row;
  };

  struct Source {
    const std::byte* origin = nullptr;
    const BlockCopy* pack = nullptr;

    bool operator==(const Source&) const = default;
    Lookahead look_unless(const Source& packed) const {
      return *this == packed ? Lookahead() : pack->look_at(origin);
    }
  };

  // The product of one block of a and one of b.
  struct Step {
    Source a, b;
    BlockProduct::Block block{};
  };

  Index first_row(Index part) const { return share_begin(cut_.m.count(), cut_.row_parts, part); }

  Place after(const Place& at) const {
    const Index part = at.task % cut_.row_parts;
    if (first_row(part) + at.row + 1 < first_row(part + 1)) return {at.task, at.k, at.row + 1};
    return at.k + 1 < cut_.k.count() ? Place{at.task, at.k + 1, 0} : Place{at.task + 1, 0, 0};
  }

  Step step_at(const einfold_kernel_args& args, const Place& at, std::byte* packed) const {
    const Boxes::Box batch = cut_.batch[at.task / cut_.row_parts / cut_.n.count()];
    const Boxes::Box m = cut_.m[first_row(at.task % cut_.row_parts) + at.row];
    const Boxes::Box n = cut_.n[at.task / cut_.row_parts % cut_.n.count()];
    const Boxes::Box k = cut_.k[at.k];
    const auto offset = [&](Index Offsets::* x) {
      return (batch.origin.*x + m.origin.*x + n.origin.*x + k.origin.*x) * cut_.element_bytes;
    };
    const auto* a = static_cast<const std::byte*>(cut_.swapped ? args.b : args.a);
    const auto* b = static_cast<const std::byte*>(cut_.swapped ? args.a : args.b);
    return {{a + offset(&Offsets::a), &a_packer_.copy_for(batch.shape, m.shape, k.shape)},
            {b + offset(&Offsets::b), &b_packer_.copy_for(batch.shape, n.shape, k.shape)},
            {packed, packed + (cut_.batch.volume() * cut_.a_bytes()),
             static_cast<std::byte*>(args.c) + offset(&Offsets::c), batch.shape, m.shape, n.shape,
             k.shape, at.k > 0 || args.accumulate != 0}};
  }

  void run_tasks(const einfold_kernel_args& args, Index begin, Index end, std::byte* packed) const {
    Place at{begin, 0, 0};
    Step last;
    Step step = step_at(args, at, packed);
    while (at.task < end) {
      if (step.b != last.b) (*step.b.pack)(step.b.origin, step.block.b);
      if (step.a != last.a) (*step.a.pack)(step.a.origin, step.block.a);
      at = after(at);
      const Step next = at.task < end ? step_at(args, at, packed) : step;
      const Lookahead a = next.a.look_unless(step.a);
      const Lookahead b = next.b.look_unless(step.b);
      // With several blocks of a, b's block is the large one. Prefetching it would evict a's.
      multiply_(step.block, cut_.m.count() > 1 || a.lines() >= b.lines() ? a : b);
      last = std::exchange(step, next);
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
