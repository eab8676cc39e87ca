#include "device/cpu/update.h"

#include "base/factors.h"
#include "device/cpu/arithmetic.h"

namespace einfold::cpu {
namespace {

using RowChange = void (*)(const einfold_kernel_args&, Offsets, const Axis& row, Index count);

// A real factor scales each part alone, so that an infinity in one does not reach the other.
template <class T>
T times(einfold_scalar factor, T value) {
  if constexpr (is_complex<T>) {
    using Real = typename T::value_type;
    if (factor.imag == 0) return value * static_cast<Real>(factor.real);
    return multiply_add(T(factor.real, factor.imag), value, T{});
  } else if constexpr (std::is_integral_v<T>) {
    return multiply_add(static_cast<T>(static_cast<Index>(factor.real)), value, T{});
  } else {
    return static_cast<T>(factor.real) * value;
  }
}

template <class T>
void update_row(const einfold_kernel_args& args, Offsets at, const Axis& row, Index count) {
  const auto [alpha, beta] = *static_cast<const Factors*>(args.b);
  const bool reads = beta.real != 0 || beta.imag != 0;
  const T* a = static_cast<const T*>(args.a) + at.a;
  T* c = static_cast<T*>(args.c) + at.c;
  for (Index i = 0; i < count; ++i) {
    const T scaled = times(alpha, a[i * row.a]);
    c[i * row.c] = reads ? add(scaled, times(beta, c[i * row.c])) : scaled;
  }
}

template <class T>
void conjugate_row(const einfold_kernel_args& args, Offsets at, const Axis& row, Index count) {
  const T* a = static_cast<const T*>(args.a) + at.a;
  T* c = static_cast<T*>(args.c) + at.c;
  for (Index i = 0; i < count; ++i) c[i * row.c] = std::conj(a[i * row.a]);
}

Routine make_by_rows(const KernelSpec& spec, RowChange change) {
  if (spec.input_type != spec.output_type) fail_internal("this kernel converts no types");
  Axes axes = spec.axes;
  if (axes.empty()) axes.push_back({1, 0, 0, 1});
  sort_by_stride(axes, &Axis::c);
  const Index volume = volume_of(axes);
  const int threads = threads_for(volume, element_grain, spec.threads);
  return [=](const einfold_kernel_args& args) {
    parallel_for(threads, threads, [&](Index part, int) {
      for_each_row(axes, share_begin(volume, threads, part), share_begin(volume, threads, part + 1),
                   [&](Offsets at, Index count) { change(args, at, axes.front(), count); });
    });
  };
}

}  // namespace

Routine make_conjugate(const KernelSpec& spec) {
  if (kind_of(spec.input_type) != Kind::complex) fail_internal("no conjugate of this type");
  return make_by_rows(spec, spec.input_type == DType::complex64
                                ? conjugate_row<std::complex<float>>
                                : conjugate_row<std::complex<double>>);
}

Routine make_update(const KernelSpec& spec) {
  return make_by_rows(spec, visit_arithmetic(spec.input_type, []<class T>(T) -> RowChange {
                        if constexpr (std::is_same_v<T, Bool>) {
                          fail_internal("booleans take no factors");
                        } else {
                          return update_row<T>;
                        }
                      }));
}

}  // namespace einfold::cpu
