#include "contract/run/floating.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/parallel.h"

namespace einfold {
namespace {

constexpr Index piece_parts = Index{1} << 17;

bool is_single(DType dtype) { return dtype == DType::float32 || dtype == DType::complex64; }

// Calls body(parts, begin, end, worker) on the real and imaginary parts, as floats or doubles.
template <class Body>
void for_each_piece(const Floating& values, const Body& body) {
  const Index count = values.elements * (kind_of(values.dtype) == Kind::complex ? 2 : 1);
  parallel_for(ceil_div(count, piece_parts), values.threads, [&](Index piece, int worker) {
    const Index begin = piece * piece_parts;
    const Index end = std::min(begin + piece_parts, count);
    if (is_single(values.dtype))
      return body(reinterpret_cast<float*>(values.data), begin, end, worker);
    body(reinterpret_cast<double*>(values.data), begin, end, worker);
  });
}

// Never returns 0, since a factor of 0 would turn an infinity into NaN.
double power_of_two(Index exponent) {
  return std::ldexp(1.0, static_cast<int>(std::max<Index>(exponent, -1074)));
}

}  // namespace

double Floating::normalize() {
  std::vector<double> largest(threads);
  std::vector<char> finite(threads, 1);
  for_each_piece(*this, [&](const auto* parts, Index begin, Index end, int worker) {
    double most = 0;
    for (Index i = begin; i < end; ++i) {
      if (std::isfinite(parts[i])) {
        most = std::max<double>(most, std::abs(parts[i]));
      } else {
        finite[worker] = 0;
      }
    }
    largest[worker] = std::max(largest[worker], most);
  });
  int shift = 0;
  const double fraction = std::frexp(std::ranges::max(largest), &shift);
  const bool is_zero = fraction == 0 && std::ranges::count(finite, 0) == 0;
  exponent = is_zero ? zero_exponent : std::max(exponent + shift, zero_exponent);
  // For subnormal doubles the factor itself overflows, so the scaling takes two steps.
  const int first = shift < -1000 ? shift / 2 : 0;
  for (const int step : {first, shift - first}) {
    if (step != 0) multiply(power_of_two(-step));
  }
  return fraction;
}

void Floating::add(const Floating& other) {
  const Index common = std::max(exponent, other.exponent);
  const double own_factor = power_of_two(exponent - common);
  const double other_factor = power_of_two(other.exponent - common);
  for_each_piece(*this, [&]<class Real>(Real* parts, Index begin, Index end, int /*worker*/) {
    const auto add_parts = [&](const auto* added) {
      for (Index i = begin; i < end; ++i) {
        parts[i] = static_cast<Real>((parts[i] * own_factor) + (added[i] * other_factor));
      }
    };
    if (is_single(other.dtype)) return add_parts(reinterpret_cast<const float*>(other.data));
    add_parts(reinterpret_cast<const double*>(other.data));
  });
  exponent = common;
}

void Floating::conjugate() const {
  for_each_piece(*this, [](auto* parts, Index begin, Index end, int /*worker*/) {
    for (Index i = begin + 1; i < end; i += 2) parts[i] = -parts[i];
  });
}

void Floating::multiply(double factor) const {
  for_each_piece(*this, [&]<class Real>(Real* parts, Index begin, Index end, int /*worker*/) {
    for (Index i = begin; i < end; ++i) parts[i] = static_cast<Real>(parts[i] * factor);
  });
}

void normalize_in_file(Floating& values, const File& file, Index offset,
                       const std::function<void()>& poll) {
  alignas(64) std::array<std::byte, 64 * KiB> buffer;  // on the stack, which no budget counts
  const Index size = size_of(values.dtype);
  const Index length = count_of(buffer) / size;
  const auto normalized_piece = [&](Index first) {
    poll();
    Floating piece{buffer.data(), std::min(length, values.elements - first), values.dtype, 1};
    file.read(piece.data, piece.elements * size, offset + (first * size));
    piece.normalize();
    return piece;
  };
  Index shift = Floating::zero_exponent;
  for (Index first = 0; first < values.elements; first += length) {
    shift = std::max(shift, normalized_piece(first).exponent);
  }
  const bool is_zero = shift == Floating::zero_exponent;
  values.exponent = is_zero ? shift : std::max(values.exponent + shift, Floating::zero_exponent);
  for (Index first = 0; first < values.elements && !is_zero && shift != 0; first += length) {
    const Floating piece = normalized_piece(first);
    if (piece.exponent != shift) piece.multiply(power_of_two(piece.exponent - shift));
    file.write(piece.data, piece.elements * size, offset + (first * size));
  }
}

}  // namespace einfold
