#include "device/cpu/row_product.h"

#include "device/cpu/arithmetic.h"
#include "device/cpu/row_plan.h"

namespace einfold::cpu {
namespace {

// Terms are summed in blocks, and then the blocks, so that rounding errors grow far more slowly.
constexpr Index block_terms = 64;

template <class T>
class RowProduct {
 public:
  explicit RowProduct(const KernelSpec& spec)
      : plan_(spec), threads_(threads_for(volume_of(spec.axes), element_grain, spec.threads)) {}

  void operator()(const einfold_kernel_args& args) const {
    parallel_ranges(plan_.kept.count(), threads_, [&](Index i) { compute(args, plan_.kept[i]); });
  }

 private:
  static constexpr Index capacity = row_buffer_bytes / sizeof(T);

  static const std::byte* staged(const void* operand, Index offset,
                                 const std::optional<BlockCopy>& stage,
                                 Buffer<T, capacity>& buffer) {
    const auto* place = reinterpret_cast<const std::byte*>(static_cast<const T*>(operand) + offset);
    if (!stage) return place;
    (*stage)(place, buffer.bytes());
    return buffer.bytes();
  }

  // Returns how many terms it added to each sum.
  Index add_box(const einfold_kernel_args& args, const Boxes::Box& kept, Index number,
                std::byte* sums, bool overwrite = false) const {
    const Boxes::Box summed = plan_.summed[number];
    const RowPlan::Step& step = plan_.results[kept.shape].steps[summed.shape];
    const void* a = plan_.swapped ? args.b : args.a;
    const void* b = plan_.swapped ? args.a : args.b;
    Buffer<T, capacity> a_buffer;
    Buffer<T, capacity> b_buffer;
    plan_.multiply({step.starts, step.length,
                    staged(a, kept.origin.a + summed.origin.a, step.stage_a, a_buffer),
                    staged(b, kept.origin.b + summed.origin.b, step.stage_b, b_buffer), sums,
                    overwrite});
    return step.terms;
  }

  void compute(const einfold_kernel_args& args, const Boxes::Box& kept) const {
    const RowPlan::Results& results = plan_.results[kept.shape];
    auto* c = reinterpret_cast<std::byte*>(static_cast<T*>(args.c) + kept.origin.c);
    if (!results.write) {
      add_box(args, kept, 0, c, args.accumulate == 0);
      return;
    }
    Buffer<T, capacity> buffer;
    Buffer<Total<T>, capacity> wide_buffer;
    T* sums = buffer.data();
    Total<T>* totals = wide_buffer.data();
    if (args.accumulate != 0) {
      (*results.read)(c, buffer.bytes());
    } else {
      std::fill_n(sums, results.count, T{});
    }

    bool has_totals = false;
    Index terms = args.accumulate != 0 ? block_terms : 0;  // c's earlier sum is a block by itself
    for (Index number = 0; number < plan_.summed.count(); ++number) {
      if (terms >= block_terms) {
        if (!has_totals) std::fill_n(totals, results.count, Total<T>{});
        for (Index i = 0; i < results.count; ++i) totals[i] = add(totals[i], Total<T>(sums[i]));
        std::fill_n(sums, results.count, T{});
        has_totals = true;
        terms = 0;
      }
      terms += add_box(args, kept, number, buffer.bytes());
    }
    for (Index i = 0; has_totals && i < results.count; ++i) {
      sums[i] = static_cast<T>(add(totals[i], Total<T>(sums[i])));
    }
    (*results.write)(buffer.bytes(), c);
  }

  RowPlan plan_;
  int threads_;
};

}  // namespace

Routine make_row_product(const KernelSpec& spec) {
  return visit_arithmetic(spec.input_type,
                          [&]<class T>(T) -> Routine { return RowProduct<T>(spec); });
}

}  // namespace einfold::cpu
