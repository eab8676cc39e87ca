#include "device/cpu/loop_product.h"

#include "base/parallel.h"
#include "device/cpu/arithmetic.h"

namespace einfold::cpu {
namespace {

constexpr Index strip_length = 256;

// Terms are summed in blocks, and then the blocks, so that rounding errors grow far more slowly.
constexpr Index block_terms = 256;

// Independent chains of additions hide their latency.
constexpr Index chains = 4;

// Single precision sums in double: 2^24 ones are the most that it can count.
template <class T>
using Sum = std::conditional_t<
    std::is_same_v<T, float>, double,
    std::conditional_t<std::is_same_v<T, std::complex<float>>, std::complex<double>, T>>;

template <class T, bool Multiplies>
class LoopProduct {
 public:
  explicit LoopProduct(const KernelSpec& spec)
      : threads_(threads_for(volume_of(spec.axes), element_grain, spec.threads)) {
    for (const Axis& axis : spec.axes) (axis.c == 0 ? summed_ : kept_).push_back(axis);
    // The largest tensor decides the order of the loops.
    StrideOf leader = &Axis::c;
    for (const StrideOf tensor : {&Axis::a, &Axis::b}) {
      if (elements_of(spec.axes, tensor) > elements_of(spec.axes, leader)) leader = tensor;
    }
    const auto innermost_stride = [&](Axes& axes) {
      if (axes.empty()) axes.push_back({1, 0, 0, 0});
      sort_by_stride(axes, leader);
      return axes.front().*leader == 0 ? size_limit : std::abs(axes.front().*leader);
    };
    sums_innermost_ = innermost_stride(summed_) < innermost_stride(kept_);
    terms_ = volume_of(summed_);
    results_ = volume_of(kept_);
    threads_ = static_cast<int>(std::min<Index>(threads_, results_));
  }

  void operator()(const einfold_kernel_args& args) const {
    parallel_for(threads_, threads_, [&](Index part, int) {
      for_each_row(kept_, share_begin(results_, threads_, part),
                   share_begin(results_, threads_, part + 1),
                   [&](Offsets at, Index count) { compute_row(args, at, count); });
    });
  }

 private:
  static Sum<T> add_term(const T* a, Index in_a, const T* b, Index in_b, Sum<T> sum) {
    if constexpr (Multiplies) {
      return multiply_add(Sum<T>(a[in_a]), Sum<T>(b[in_b]), sum);
    } else {
      return add(sum, Sum<T>(a[in_a]));
    }
  }

  void compute_row(const einfold_kernel_args& args, Offsets at, Index count) const {
    const Axis& row = kept_.front();
    std::array<Sum<T>, strip_length> sums;  // each strip clears its part
    for (Index first = 0; first < count; first += strip_length) {
      const Index length = std::min(strip_length, count - first);
      const T* a = static_cast<const T*>(args.a) + at.a + (first * row.a);
      const T* b = static_cast<const T*>(args.b) + at.b + (first * row.b);
      T* c = static_cast<T*>(args.c) + at.c + (first * row.c);
      for (Index i = 0; i < length; ++i) {
        sums[i] = args.accumulate != 0 ? Sum<T>(c[i * row.c]) : Sum<T>{};
      }
      sum_strip(a, b, sums.data(), length);
      for (Index i = 0; i < length; ++i) c[i * row.c] = static_cast<T>(sums[i]);
    }
  }

  void sum_strip(const T* a, const T* b, Sum<T>* sums, Index length) const {
    const Axis row = kept_.front();
    if (sums_innermost_) {
      for (Index i = 0; i < length; ++i) sums[i] = dot(a + (i * row.a), b + (i * row.b), sums[i]);
      return;
    }
    Odometer term(summed_);
    const auto add_terms = [&](Index count, Sum<T>* target) {
      for (Index k = 0; k < count; ++k, term.advance()) {
        const Offsets at = *term;
        for (Index i = 0; i < length; ++i) {
          target[i] = add_term(a, at.a + (i * row.a), b, at.b + (i * row.b), target[i]);
        }
      }
    };
    add_terms(std::min(block_terms, terms_), sums);
    for (Index first = block_terms; first < terms_; first += block_terms) {
      std::array<Sum<T>, strip_length> block{};
      add_terms(std::min(block_terms, terms_ - first), block.data());
      for (Index i = 0; i < length; ++i) sums[i] = add(sums[i], block[i]);
    }
  }

  Sum<T> dot(const T* a, const T* b, Sum<T> total) const {
    const Axis along = summed_.front();
    for (Index first = 0; first < terms_; first += chains * block_terms) {
      std::array<Sum<T>, chains> partial{};
      const Index end = std::min(first + (chains * block_terms), terms_);
      for_each_row(summed_, first, end, [&](Offsets at, Index count) {
        const auto add_at = [&](Index i, Sum<T>& sum) {
          sum = add_term(a, at.a + (i * along.a), b, at.b + (i * along.b), sum);
        };
        Index i = 0;
        for (; i + chains <= count; i += chains) {
          for (Index j = 0; j < chains; ++j) add_at(i + j, partial[j]);
        }
        for (; i < count; ++i) add_at(i, partial[0]);
      });
      for (const Sum<T>& chain : partial) total = add(total, chain);
    }
    return total;
  }

  int threads_;
  Axes kept_;
  Axes summed_;
  Index terms_ = 0;
  Index results_ = 0;
  bool sums_innermost_ = false;
};

}  // namespace

Routine make_loop_product(const KernelSpec& spec) {
  return visit_arithmetic(spec.input_type, [&]<class T>(T) -> Routine {
    if (spec.operation == EINFOLD_PRODUCT) return LoopProduct<T, true>(spec);
    return LoopProduct<T, false>(spec);
  });
}

}  // namespace einfold::cpu
