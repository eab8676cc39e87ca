#include "array/primitives/fft_kernel.h"

#define POCKETFFT_NO_MULTITHREADING
#include <pocketfft_hdronly.h>

namespace einfold::arrays {
namespace {

template <class Real>
void fft_as(const FftBatch& batch) {
  using Complex = std::complex<Real>;
  const auto in_bytes = [](const Extents& strides, bool is_real) {
    pocketfft::stride_t bytes;
    for (const Index stride : strides) bytes.push_back(stride * (is_real ? 1 : 2) * sizeof(Real));
    return bytes;
  };
  const pocketfft::shape_t shape(batch.shape.begin(), batch.shape.end());
  const pocketfft::stride_t from = in_bytes(batch.in_strides, batch.kind == Fourier::from_real);
  const pocketfft::stride_t to = in_bytes(batch.out_strides, batch.kind == Fourier::to_real);
  const size_t axis = shape.size() - 1;
  const auto scale = static_cast<Real>(batch.scale);
  const auto* in = reinterpret_cast<const Complex*>(batch.in);
  auto* out = reinterpret_cast<Complex*>(batch.out);
  if (batch.kind == Fourier::from_real) {
    pocketfft::r2c(shape, from, to, axis, true, reinterpret_cast<const Real*>(in), out, scale);
  } else if (batch.kind == Fourier::to_real) {
    pocketfft::c2r(shape, from, to, axis, false, in, reinterpret_cast<Real*>(out), scale);
  } else {
    pocketfft::c2c(shape, from, to, {axis}, batch.kind == Fourier::forward, in, out, scale);
  }
}

}  // namespace

void fft_on_host(const FftBatch& batch) {
  batch.real_type == DType::float32 ? fft_as<float>(batch) : fft_as<double>(batch);
}

// The twiddles, and two copies of the lines that share a vector. A length with a large prime factor
// may go by Bluestein's method, which has a few more arrays, of twice the length.
Index fft_workspace_bytes(Index length, DType real_type, bool has_several) {
  const Index element = 2 * size_of(real_type);
  const Index vector = 2 * sizeof(double) * pocketfft::detail::VLEN<double>::val;
  const Index plain = length * (element + (2 * (has_several ? vector : element)));
  const auto factor = static_cast<Index>(pocketfft::detail::util::largest_prime_factor(length));
  return factor > length / factor ? 4 * plain : plain;
}

}  // namespace einfold::arrays
