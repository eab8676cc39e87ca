#include "device/cpu/convert.h"

#include <cstring>

#include "base/parallel.h"
#include "device/cpu/arithmetic.h"
#include "device/cpu/permutation.h"

namespace einfold::cpu {
namespace {

// A square of this side stays in the first-level cache while it is transposed.
constexpr Index tile_side = 32;

template <class From, class To>
void convert_row(const std::byte* source, Index source_stride, std::byte* target,
                 Index target_stride, Index count) {
  if (std::is_same_v<From, To> && source_stride == 1 && target_stride == 1) {
    std::memcpy(target, source, count * sizeof(To));
    return;
  }
  for (Index i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, source + (i * source_stride * Index{sizeof(From)}), sizeof value);
    const To converted = cast_scalar<To>(value);
    std::memcpy(target + (i * target_stride * Index{sizeof(To)}), &converted, sizeof converted);
  }
}

template <class From, class To>
void add_row(const std::byte* source, Index source_stride, std::byte* target, Index target_stride,
             Index count) {
  const auto* terms = reinterpret_cast<const From*>(source);
  auto* sums = reinterpret_cast<To*>(target);
  for (Index i = 0; i < count; ++i) sums[i * target_stride] += To(terms[i * source_stride]);
}

// Only a conversion from single to double precision can accumulate.
RowConverter row_adder(DType from, DType to) {
  if (from == DType::float32 && to == DType::float64) return add_row<float, double>;
  if (from != DType::complex64 || to != DType::complex128) return nullptr;
  return add_row<std::complex<float>, std::complex<double>>;
}

class Convert {
 public:
  explicit Convert(const KernelSpec& spec)
      : axes_(spec.axes),
        row_(row_converter(spec.input_type, spec.output_type)),
        add_row_(row_adder(spec.input_type, spec.output_type)),
        source_size_(size_of(spec.input_type)),
        target_size_(size_of(spec.output_type)),
        threads_(threads_for(volume_of(axes_), element_grain, spec.threads)) {
    if (axes_.empty()) axes_.push_back({1, 0, 0, 1});
    sort_by_stride(axes_, &Axis::c);
    const auto across = std::ranges::min_element(
        axes_, {}, [](const Axis& axis) { return axis.a == 0 ? size_limit : std::abs(axis.a); });
    transposes_ = across != axes_.begin() && axes_.front().a != 0;
    if (transposes_) std::rotate(axes_.begin() + 1, across, across + 1);
  }

  void operator()(const einfold_kernel_args& args) const {
    const Index items =
        transposes_ ? volume_of(outer()) * ceil_div(axes_[1].extent, tile_side) : volume_of(axes_);
    parallel_for(threads_, threads_, [&](Index part, int) {
      const Index begin = share_begin(items, threads_, part);
      const Index end = share_begin(items, threads_, part + 1);
      if (!transposes_) {
        for_each_row(axes_, begin, end, [&](Offsets at, Index count) { copy(args, at, count); });
        return;
      }
      for (Index strip = begin; strip < end; ++strip) transpose_strip(args, strip);
    });
  }

 private:
  std::span<const Axis> outer() const { return std::span(axes_).subspan(2); }

  void copy(const einfold_kernel_args& args, Offsets at, Index count) const {
    const RowConverter row = args.accumulate != 0 && add_row_ != nullptr ? add_row_ : row_;
    row(static_cast<const std::byte*>(args.a) + (at.a * source_size_), axes_[0].a,
        static_cast<std::byte*>(args.c) + (at.c * target_size_), axes_[0].c, count);
  }

  void transpose_strip(const einfold_kernel_args& args, Index strip) const {
    const Axis& along = axes_[0];
    const Axis& across = axes_[1];
    const Index strips = ceil_div(across.extent, tile_side);
    const Offsets base = *Odometer(outer(), strip / strips);
    const Index first = strip % strips * tile_side;
    for (Index i = 0; i < along.extent; i += tile_side) {
      for (Index j = first; j < std::min(first + tile_side, across.extent); ++j) {
        copy(args,
             {base.a + (i * along.a) + (j * across.a), 0, base.c + (i * along.c) + (j * across.c)},
             std::min(tile_side, along.extent - i));
      }
    }
  }

  Axes axes_;
  RowConverter row_;
  RowConverter add_row_;
  Index source_size_;
  Index target_size_;
  int threads_;
  bool transposes_ = false;
};

}  // namespace

RowConverter row_converter(DType from, DType to) {
  return visit_dtype(from, [&]<class From>(From) {
    return visit_dtype(to, []<class To>(To) -> RowConverter { return convert_row<From, To>; });
  });
}

Routine make_convert(const KernelSpec& spec) {
  return is_permutation(spec) ? make_permutation(spec) : Convert(spec);
}

Routine make_zero(const KernelSpec& spec) {
  KernelSpec broadcast = spec;
  broadcast.input_type = spec.output_type;
  std::erase_if(broadcast.axes, [](const Axis& axis) { return axis.c == 0; });
  for (Axis& axis : broadcast.axes) axis.a = axis.b = 0;
  broadcast.axes = simplify(broadcast.axes);
  return [convert = Convert(broadcast)](einfold_kernel_args args) {
    static constexpr std::complex<double> zero_of_any_type;
    args.a = &zero_of_any_type;
    convert(args);
  };
}

}  // namespace einfold::cpu
