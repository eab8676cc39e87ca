#include "decompose/truncation.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"

namespace einfold::splitting {
namespace {

using Choices = std::array<std::string_view, 3>;

void check_choice(std::string_view name, const std::optional<std::string>& value,
                  const Choices& choices) {
  if (!value || std::ranges::count(choices, *value) > 0) return;
  fail_value(name, " is '", *value, "', but must be '", choices[0], "', '", choices[1], "' or '",
             choices[2], "'.");
}

std::array<std::pair<const char*, double>, 3> cutoffs(const Decomposition& how) {
  return {{{"abs_cutoff", how.abs_cutoff},
           {"rel_cutoff", how.rel_cutoff},
           {"discarded_weight_cutoff", how.discarded_weight_cutoff}}};
}

const char* first_cutoff(const Decomposition& how) {
  for (const auto& [name, cutoff] : cutoffs(how)) {
    if (cutoff != 0) return name;
  }
  return nullptr;
}

// The name of a field that needs singular values, or null.
const char* first_truncation(const Decomposition& how) {
  if (how.max_extent) return "max_extent";
  if (how.partition) return "partition";
  return how.normalization ? "normalization" : first_cutoff(how);
}

// `values` are relative to the largest, so that their squares cannot overflow.
double norm_of(std::span<const double> values, const std::string& kind) {
  double sum = 0;
  for (const double value : values) sum += kind == "L1" ? value : value * value;
  if (kind == "LInf") return 1;
  return kind == "L1" ? sum : std::sqrt(sum);
}

void cut(Kept& kept, const Decomposition& how, double total) {
  std::vector<double>& values = kept.values;
  const double largest = values.front();
  std::vector<double> relative = values;
  for (double& value : relative) value /= largest;

  // weights[k] is what keeping k values discards.
  std::vector<double> weights(values.size() + 1);
  for (int i = count_of(values) - 1; i >= 0; --i) {
    weights[i] = weights[i + 1] + (relative[i] * relative[i]);
  }
  const double unseen = std::max(total - weights[0], 0.0);
  const double all = weights[0] + unseen;
  for (double& weight : weights) weight = (weight + unseen) / all;

  const auto at_least = [](const std::vector<double>& numbers, double least) -> Index {
    return std::ranges::count_if(numbers, [&](double number) { return number >= least; });
  };
  const Index count = std::max<Index>(
      1, std::min({how.max_extent.value_or(size_limit),
                   at_least(values, std::max(how.abs_cutoff, how.rel_cutoff * largest)),
                   at_least(weights, how.discarded_weight_cutoff)}));
  kept.discarded_weight = weights[count];
  values.resize(count);
  if (!how.normalization) return;
  const double norm = norm_of(std::span(relative).first(count), *how.normalization);
  for (Index i = 0; i < count; ++i) values[i] = relative[i] / norm;
}

}  // namespace

Method checked_method(const Decomposition& how) {
  if (how.max_extent && *how.max_extent < 1) {
    fail_value("max_extent is ", *how.max_extent, ", but must be at least 1.");
  }
  for (const auto& [name, cutoff] : cutoffs(how)) {
    if (!(cutoff >= 0)) fail_value(name, " is ", format_number(cutoff), ", but must be 0 or more.");
  }
  check_choice("partition", how.partition, {"U", "V", "UV"});
  check_choice("normalization", how.normalization, {"L1", "L2", "LInf"});
  check_choice("method", how.method, {"qr", "svd", "randomized"});
  const std::string method = how.method.value_or(truncates(how) ? "svd" : "qr");
  if (method == "qr" && truncates(how)) {
    fail_value("a QR has no singular values to apply ", first_truncation(how), " to. Use 'svd'.");
  }
  if (method == "randomized" && !how.max_extent) {
    fail_value("a randomized SVD needs max_extent: how many values to look for.");
  }
  if (how.iterations && (method != "randomized" || *how.iterations < 0)) {
    fail_value("iterations is for the method 'randomized', and must be 0 or more.");
  }
  if (method == "qr") return Method::qr;
  return method == "svd" ? Method::svd : Method::randomized;
}

bool truncates(const Decomposition& how) { return first_truncation(how) != nullptr; }

Kept truncate(std::vector<double> values, const Decomposition& how, double total) {
  Kept kept{std::move(values)};
  if (!kept.values.empty() && kept.values.front() > 0) {
    cut(kept, how, total);
  } else {
    const Index most = first_cutoff(how) != nullptr ? 1 : how.max_extent.value_or(size_limit);
    kept.values.resize(std::min<Index>(count_of(kept.values), most));
  }
  if (how.partition == "U") kept.scales[0] = kept.values;
  if (how.partition == "V") kept.scales[1] = kept.values;
  if (how.partition == "UV") {
    for (const double value : kept.values) kept.scales[0].push_back(std::sqrt(value));
    kept.scales[1] = kept.scales[0];
  }
  return kept;
}

}  // namespace einfold::splitting
