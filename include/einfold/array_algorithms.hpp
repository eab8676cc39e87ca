// Sorting, searching, scattering and Fourier transforms of arrays, within the budgets. Each runs at
// once, and has the meaning of NumPy's function of its name. See docs/array-algorithms.md.
#pragma once

#include "einfold/array.hpp"

namespace einfold::arrays {

// The elements at which a mask of as many elements is true, in C order.
EINFOLD_API Array extract(const Array& mask, const Array& array);

// array[index] = function(array[index], value) along the first axis, for each index in turn. The
// function is "add", "multiply", "minimum" or "maximum". The values are cast to the array's type.
EINFOLD_API void apply_at(std::string_view function, const Array& array, const Array& indices,
                          const Array& values);

// How often each integer occurs, or the sum of its weights, in their type.
EINFOLD_API Array bincount(const Array& bins, const std::optional<Array>& weights = {},
                           std::int64_t least_length = 0);

// NaN comes last. If `kth` lists positions, only those need hold their sorted element, with nothing
// larger before them and nothing smaller after. Without it, argsort() is stable.
EINFOLD_API Array sort(const Array& array, int axis = -1, const Extents& kth = {});
EINFOLD_API Array argsort(const Array& array, int axis = -1, const Extents& kth = {});

// A stable argsort() by arrays of one shape, of which the last counts most.
EINFOLD_API Array lexsort(const std::vector<Array>& keys, int axis = -1);

// For each value, how many elements of a sorted vector are less, or with `is_right` not greater.
EINFOLD_API Array searchsorted(const Array& sorted, const Array& values, bool is_right = false);

// result[i] is the sum of signal[first + i + k] * taps[k] over the k for which both exist.
EINFOLD_API Array correlate(const Array& signal, const Array& taps, std::int64_t first,
                            std::int64_t count);

// The real transforms have length / 2 + 1 complex numbers on their other side.
enum class Fourier : std::uint8_t { forward, backward, from_real, to_real };

// The input is cut or padded with zeros to suit `length`, and the result multiplied by `scale`.
EINFOLD_API Array fft(Fourier kind, const Array& array, int axis, std::int64_t length,
                      double scale = 1);

}  // namespace einfold::arrays
