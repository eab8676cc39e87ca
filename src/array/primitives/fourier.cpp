// Fourier transforms along an axis. A line that does not fit is split into shorter ones.
#include <bit>
#include <numbers>

#include "array/primitives/fft_kernel.h"
#include "array/primitives/lines.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

// Splitting a line this short would save no memory.
constexpr Index least_split_length = 16;

Array range_along(const Array& array, int axis, Slice range) {
  std::vector<Slice> index(axis + 1);
  index[axis] = range;
  return array[index];
}

Array resized(const Array& array, int axis, Index length, DType dtype) {
  const Index kept = std::min(array.shape()[axis], length);
  Array part = range_along(array, axis, {0, kept});
  if (kept == length && array.dtype() == dtype) return part;
  Extents shape = array.shape();
  shape[axis] = length;
  Array result = empty(shape, dtype);
  range_along(result, axis, {0, kept}).assign(part);
  range_along(result, axis, {kept, length}).assign(0);
  return result;
}

// exp(2 pi i steps / period), or for a forward transform its conjugate.
Array unit_roots(const Array& steps, Index period, Fourier kind, DType dtype) {
  const double turn = (kind == Fourier::forward ? -2 : 2) * std::numbers::pi;
  const Array angles = steps * (turn / static_cast<double>(period));
  const Array sines = arrays::apply("sin", {angles}) * std::complex<double>(0, 1);
  return (arrays::apply("cos", {angles}) + sines).astype(dtype);
}

// The four-step method. As a matrix, the line is transformed along its columns, multiplied by
// twiddles, and transformed along its rows. The result is the transpose.
Array fft_by_factors(Fourier kind, const Array& lines, Index rows, double scale) {
  const Index length = lines.shape().back();
  const Index columns = length / rows;
  const Array matrices = lines.reshape({-1, rows, columns});
  const Array twiddled =
      fft(kind, matrices, 1, rows) *
      unit_roots(positions({rows, 1}) * positions({columns}), length, kind, lines.dtype());
  return fft(kind, twiddled, 2, columns, scale).transpose({0, 2, 1}).reshape(lines.shape());
}

// Bluestein's method, for a prime length: a convolution with a chirp, by transforms of a power
// of 2.
Array fft_by_chirp(Fourier kind, const Array& lines, double scale) {
  const Index length = lines.shape().back();
  const auto padded = static_cast<Index>(std::bit_ceil(static_cast<size_t>((2 * length) - 1)));
  // k * k modulo 2 * length, in two steps that cannot overflow.
  constexpr Index half = Index{1} << 20;
  const auto modulo = [](const Array& a, Index b) { return arrays::apply("remainder", {a, b}); };
  const Array k = positions({length});
  const Array upper = modulo(k * arrays::apply("floor_divide", {k, half}), 2 * length) * half;
  const Array chirp = unit_roots(modulo(upper + (k * modulo(k, half)), 2 * length), 2 * length,
                                 kind, lines.dtype());
  const Array filter = resized(arrays::apply("conjugate", {chirp}), 0, padded, lines.dtype());
  filter[{{padded - 1, padded - length, -1}}].assign(
      arrays::apply("conjugate", {chirp[{{1, length}}]}));
  const int last = lines.rank() - 1;
  const Array product =
      fft(Fourier::forward, lines * chirp, last, padded) * fft(Fourier::forward, filter, 0, padded);
  const Array convolved =
      fft(Fourier::backward, product, last, padded, scale / static_cast<double>(padded));
  return range_along(convolved, last, {0, length}) * chirp;
}

// Along the last axis. Real transforms become complex ones.
Array fft_of_long_lines(Fourier kind, const Array& lines, Index length, double scale,
                        DType complex) {
  const int last = lines.rank() - 1;
  if (kind == Fourier::from_real)
    return range_along(fft(Fourier::forward, lines, last, length, scale), last,
                       {0, (length / 2) + 1});
  if (kind == Fourier::to_real) {
    // Each frequency stands for its mirror image too, whose share of the real part is the same.
    const Array whole = resized(lines, last, length, complex);
    const Array mirrored = range_along(whole, last, {1, (length + 1) / 2});
    arrays::apply("multiply", {mirrored, 2}, mirrored);
    range_along(whole, last, {0, 1}).imag().assign(0);
    if (length % 2 == 0) range_along(whole, last, {length / 2, (length / 2) + 1}).imag().assign(0);
    return fft(Fourier::backward, whole, last, length, scale).real();
  }
  auto rows = static_cast<Index>(std::sqrt(static_cast<double>(length)));
  while (length % rows != 0) --rows;
  return rows > 1 ? fft_by_factors(kind, lines, rows, scale) : fft_by_chirp(kind, lines, scale);
}

}  // namespace

Array fft(Fourier kind, const Array& array, int axis, Index length, double scale) {
  axis = checked_axis(axis, array.rank());
  if (length < 1) fail_value("Invalid number of FFT data points (", length, ") specified.");
  if (kind == Fourier::from_real && kind_of(array.dtype()) == Kind::complex)
    fail_type("a transform of real numbers cannot take ", name_of(array.dtype()), ".");
  const bool is_single =
      kind_of(array.dtype()) >= Kind::real && size_of(real_type_of(array.dtype())) <= 4;
  const DType complex = is_single ? DType::complex64 : DType::complex128;
  const DType real = real_type_of(complex);
  const Index half = (length / 2) + 1;
  const Array input = resized(array, axis, kind == Fourier::to_real ? half : length,
                              kind == Fourier::from_real ? real : complex);
  const auto kernel = [&](const Lines& lines) {
    Extents shape = lines.batch;
    shape.back() = length;
    fft_on_host({kind, real, shape, lines.in.data, lines.in.strides, lines.out.data,
                 lines.out.strides, scale});
  };
  const LineJob job{
      kind == Fourier::from_real ? half : length, kind == Fourier::to_real ? real : complex,
      fft_workspace_bytes(length, real, input.size() > input.shape()[axis]), true, kernel};
  if (input.size() == 0 || length <= least_split_length || lines_fit(input, axis, job))
    return along_axis(input, axis, job);
  return in_c_order(with_last_axis_at(
      fft_of_long_lines(kind, with_axis_last(input, axis), length, scale, complex), axis));
}

}  // namespace einfold::arrays
