// Conversion between element types that are only known at run time, as NumPy's astype does it.
#pragma once

#include "gpu/elements.cuh"

namespace einfold::gpu {

// Holds any element exactly: an integer in `bits`, and anything else in `re` and `im`.
struct Number {
  double re, im;
  std::uint64_t bits;
  bool is_integer, is_signed;
};

template <class T>
__device__ Number load_integer(const void* memory, std::int64_t offset) {
  const T value = static_cast<const T*>(memory)[offset];
  return {static_cast<double>(value), 0, static_cast<std::uint64_t>(value), true,
          std::is_signed_v<T>};
}

// Out of range, it wraps through 64 bits, as on the CPU.
__device__ inline Number real_number(double re, double im = 0) {
  const std::int64_t whole = fabs(re) < 0x1p63 ? static_cast<std::int64_t>(re) : INT64_MIN;
  return {re, im, re >= 0x1p63 && re < 0x1p64 ? static_cast<std::uint64_t>(re) : whole, false,
          true};
}

template <class T>
__device__ T element(const void* memory, std::int64_t offset) {
  return static_cast<const T*>(memory)[offset];
}

__device__ inline Number load_number(const void* memory, std::int64_t offset, DType dtype) {
  switch (dtype) {
    case DType::boolean: return real_number(element<std::uint8_t>(memory, offset) != 0);
    case DType::int8: return load_integer<std::int8_t>(memory, offset);
    case DType::int16: return load_integer<std::int16_t>(memory, offset);
    case DType::int32: return load_integer<std::int32_t>(memory, offset);
    case DType::int64: return load_integer<std::int64_t>(memory, offset);
    case DType::uint8: return load_integer<std::uint8_t>(memory, offset);
    case DType::uint16: return load_integer<std::uint16_t>(memory, offset);
    case DType::uint32: return load_integer<std::uint32_t>(memory, offset);
    case DType::uint64: return load_integer<std::uint64_t>(memory, offset);
    case DType::float16: return real_number(__half2float(element<__half>(memory, offset)));
    case DType::bfloat16:
      return real_number(__uint_as_float(unsigned{element<std::uint16_t>(memory, offset)} << 16));
    case DType::float32: return real_number(element<float>(memory, offset));
    case DType::float64: return real_number(element<double>(memory, offset));
    case DType::complex64: {
      const auto value = element<Complex<float>>(memory, offset);
      return real_number(value.re, value.im);
    }
    default: {
      const auto value = element<Complex<double>>(memory, offset);
      return real_number(value.re, value.im);
    }
  }
}

// A 64-bit integer would be rounded twice by way of a double.
__device__ inline float as_float(const Number& number) {
  if (!number.is_integer) return static_cast<float>(number.re);
  return number.is_signed ? static_cast<float>(static_cast<std::int64_t>(number.bits))
                          : static_cast<float>(number.bits);
}

// Towards zero, with the last bit set if anything was lost. To round that to a shorter type gives
// the same as to round the double once.
__device__ inline float rounded_to_odd(double value) {
  const float nearest = static_cast<float>(value);
  if (!(nearest < value || nearest > value)) return nearest;
  const bool went_up = fabs(static_cast<double>(nearest)) > fabs(value);
  return __uint_as_float((__float_as_uint(nearest) - (went_up ? 1 : 0)) | 1U);
}

__device__ inline void store_number(void* memory, std::int64_t offset, DType dtype,
                                    const Number& number) {
  const auto store = [&]<class T>(T value) { static_cast<T*>(memory)[offset] = value; };
  switch (dtype) {
    case DType::boolean: return store(static_cast<std::uint8_t>(number.re != 0 || number.im != 0));
    case DType::int8:
    case DType::uint8: return store(static_cast<std::uint8_t>(number.bits));
    case DType::int16:
    case DType::uint16: return store(static_cast<std::uint16_t>(number.bits));
    case DType::int32:
    case DType::uint32: return store(static_cast<std::uint32_t>(number.bits));
    case DType::int64:
    case DType::uint64: return store(number.bits);
    case DType::float16: return store(__float2half_rn(rounded_to_odd(number.re)));
    case DType::bfloat16: return store(bfloat16_bits(rounded_to_odd(number.re)));
    case DType::float32: return store(as_float(number));
    case DType::float64: return store(number.re);
    case DType::complex64:
      return store(Complex<float>{as_float(number), static_cast<float>(number.im)});
    default: return store(Complex<double>{number.re, number.im});
  }
}

}  // namespace einfold::gpu
