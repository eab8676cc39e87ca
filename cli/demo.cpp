// einfold demo: a tensor that exceeds its budget is contracted, and the result is checked.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>

#include "commands.h"

namespace einfold::cli {
namespace {

using Vector = std::vector<double>;

constexpr std::int64_t default_extent = 256;
constexpr std::int64_t max_extent = 1200;
constexpr double tolerance = 1e-10;

Vector random_vector(std::int64_t length, std::mt19937_64& generator) {
  std::uniform_real_distribution<double> uniform(-1, 1);
  Vector values(length);
  for (double& value : values) value = uniform(generator);
  return values;
}

// Contracts the last dimension of a C-ordered tensor with a vector, in plain loops.
Vector times(const Vector& tensor, const Vector& vector) {
  Vector result(tensor.size() / vector.size());
  for (size_t row = 0; row < result.size(); ++row) {
    for (size_t i = 0; i < vector.size(); ++i)
      result[row] += tensor[(row * vector.size()) + i] * vector[i];
  }
  return result;
}

// For any y and z, the result applied to them must equal U' applied to K applied to Uy and Uz.
// Every element of the result takes part, at the cost of one pass.
double probe_error(const Vector& k, const Vector& u, const Vector& result, std::int64_t extent,
                   std::mt19937_64& generator) {
  const Vector y = random_vector(extent, generator);
  const Vector z = random_vector(extent, generator);
  const Vector found = times(times(result, z), y);
  const Vector inner = times(times(k, times(u, z)), times(u, y));
  double error = 0;
  double norm = 0;
  for (std::int64_t l = 0; l < extent; ++l) {
    double expected = 0;
    for (std::int64_t i = 0; i < extent; ++i) expected += u[(i * extent) + l] * inner[i];
    error += (found[l] - expected) * (found[l] - expected);
    norm += expected * expected;
  }
  return std::sqrt(error / norm);
}

}  // namespace

void demo(Arguments arguments, const RunControl& control) {
  const auto extent_word = arguments.take_value("--extent");
  const std::vector<std::int64_t> given =
      extent_word ? parse_shape(*extent_word) : std::vector{default_extent};
  if (given.size() != 1 || given[0] < 32 || given[0] > max_extent) {
    fail_usage("--extent must be from 32 to " + std::to_string(max_extent) + ".");
  }
  const std::int64_t n = given[0];
  const std::int64_t tensor_bytes = n * n * n * size_of(DType::float64);
  const std::string budget = std::to_string(tensor_bytes / 4);
  Options options{{"device-memory", budget}, {"host-memory", budget}};
  if (!arguments.finish(options).empty()) fail_usage("demo takes only options, and --extent N.");

  std::cout << "Contracting ijk,il,jm,kn->lmn on a random tensor of " << (tensor_bytes >> 20)
            << " MiB, with budgets of a quarter of that.\n\n"
            << std::flush;
  std::mt19937_64 generator(n);
  const Vector k = random_vector(n * n * n, generator);
  const Vector u = random_vector(n * n, generator);
  Vector result(k.size(), NAN);
  const Tensor matrix{u.data(), DType::float64, {n, n}};
  const Report report =
      einsum("ijk,il,jm,kn->lmn", {{k.data(), DType::float64, {n, n, n}}, matrix, matrix, matrix},
             {result.data(), DType::float64, {n, n, n}}, options, control);

  const double error = probe_error(k, u, result, n, generator);
  std::cout << report.text() << "\nRelative error against plain loops: " << error << "\n";
  if (!(error < tolerance)) throw Error(EINFOLD_ERROR_NUMERICAL, "the demo's result is wrong.");
  std::cout << "The result is right.\n";
}

}  // namespace einfold::cli
