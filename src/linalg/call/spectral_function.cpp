// The functions of eigenvalues that have names, for callers that cannot give one of their own.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/errors.h"
#include "einfold/linalg.hpp"

namespace einfold::linalg {
namespace {

[[noreturn]] void fail_function(std::string_view text) {
  fail_value("the function is '", text,
             "', but must be power:P, exp:T, exp:T,U or pinv:CUT,SMOOTH, such as power:-0.5.");
}

// `f` is given one eigenvalue, and the last.
template <class F>
SpectralFunction for_each_eigenvalue(F f) {
  return [f](std::span<const double> w, std::span<std::complex<double>> values) {
    std::ranges::transform(w, values.begin(), [&](double value) { return f(value, w.back()); });
  };
}

}  // namespace

SpectralFunction spectral_function(std::string_view text) {
  const std::vector<std::string> words = split(text, ':');
  if (words.size() != 2) fail_function(text);
  std::vector<double> numbers;
  for (const std::string& word : split(words[1], ',')) {
    const char* end = word.data() + word.size();
    const auto parsed = std::from_chars(word.data(), end, numbers.emplace_back());
    if (parsed.ptr != end || parsed.ec != std::errc{} || !std::isfinite(numbers.back()))
      fail_function(text);
  }
  if (words[0] == "power" && numbers.size() == 1)
    return for_each_eigenvalue([p = numbers[0]](double w, double) { return std::pow(w, p); });
  if (words[0] == "exp" && (numbers.size() == 1 || numbers.size() == 2)) {
    const std::complex rate(numbers[0], numbers.size() == 2 ? numbers[1] : 0);
    return for_each_eigenvalue([rate](double w, double) { return std::exp(rate * w); });
  }
  if (words[0] != "pinv" || numbers.size() != 2) fail_function(text);
  return for_each_eigenvalue([cut = numbers[0], smooth = numbers[1]](double w, double last) {
    const double ratio = std::abs(w / last);
    return ratio > cut ? 1 / w / (1 + std::pow(smooth / ratio, 6)) : 0;
  });
}

}  // namespace einfold::linalg
