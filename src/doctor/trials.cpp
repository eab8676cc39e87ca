// Small real jobs on each device, checked against plain loops.
#include <algorithm>
#include <cmath>
#include <random>

#include "base/errors.h"
#include "base/trace_log.h"
#include "doctor/steps.h"
#include "einfold/linalg.hpp"

namespace einfold::examination {
namespace {

// Both are large enough to go to the vendor's libraries, and not to kernels for small sizes.
constexpr Index product_order = 384;
constexpr Index cholesky_order = 640;

constexpr Index pinned_bytes = 16 * MiB;

// A square matrix in C order, of small whole numbers at first, so that products are exact.
struct Square {
  Square(Index extent, std::minstd_rand& random) : order(extent), values(extent * extent) {
    for (double& value : values) value = static_cast<double>(random() % 7) - 3;
  }

  double& at(Index row, Index column) { return values[(row * order) + column]; }
  Tensor tensor() const { return {values.data(), DType::float64, {order, order}}; }

  std::vector<double> times(const std::vector<double>& vector, bool transposed = false) {
    std::vector<double> product(order);
    for (Index i = 0; i < order; ++i) {
      for (Index j = 0; j < order; ++j)
        product[i] += (transposed ? at(j, i) : at(i, j)) * vector[j];
    }
    return product;
  }

  Index order;
  std::vector<double> values;
};

// A random x for Freivalds' check: if A != B, then almost surely A x != B x.
std::vector<double> probe_vector(Index order, std::minstd_rand& random) {
  std::vector<double> vector(order);
  for (double& value : vector) value = static_cast<double>(1 + (random() % 1000));
  return vector;
}

[[noreturn]] void fail_wrong(std::string_view what, const Options& options) {
  fail_setup(what, " on ", options.values().at("devices"), " gave a wrong result.\n  Do not use ",
             "that device. Test its memory, and report this with the doctor's output.");
}

void contract_on(const Options& options) {
  std::minstd_rand random(1);
  Square a(product_order, random);
  Square b(product_order, random);
  Square c(product_order, random);
  einsum("ij,jk->ik", {a.tensor(), b.tensor()}, c.tensor(), options);
  const std::vector<double> x = probe_vector(product_order, random);
  if (c.times(x) != a.times(b.times(x))) fail_wrong("a contraction", options);
}

void factor_on(const Options& options) {
  std::minstd_rand random(2);
  Square a(cholesky_order, random);
  Square l(cholesky_order, random);
  for (Index i = 0; i < a.order; ++i) {
    for (Index j = 0; j < i; ++j) a.at(j, i) = a.at(i, j);
    a.at(i, i) = 4 * cholesky_order;  // above the sum of the rest of the row
  }
  linalg::run({linalg::Operation::cholesky}, {a.tensor()}, {l.tensor()}, options);
  const std::vector<double> x = probe_vector(cholesky_order, random);
  const std::vector<double> expected = a.times(x);
  const double tolerance = 1e-12 * std::ranges::max(expected);
  const auto is_near = [&](double p, double q) { return std::abs(p - q) <= tolerance; };
  if (!std::ranges::equal(l.times(l.times(x, true)), expected, is_near)) {
    fail_wrong("a Cholesky factorization", options);
  }
}

// Whatever EINFOLD_CONFIG holds, a trial writes no file, and is the same on every machine.
Options trial_options(const std::string& devices) {
  return {{"devices", devices}, {"device-memory", "32MiB"}, {"host-memory", "64MiB"},
          {"scratch", ""},      {"checkpoint", ""},         {"report", ""},
          {"trace", ""},        {"comm", "none"},           {"dtype", "float64"},
          {"casting", "safe"},  {"precision", "full"}};
}

class Trials {
 public:
  Trials(const Settings& settings, Notes& notes) : settings_(settings), notes_(notes) {}

  void run_on(const std::string& devices, const std::vector<DeviceId>& members) {
    Options options = trial_options(devices);
    options.set("on-pin-failure", settings_.warn_on_pin_failure ? "warn" : "error");
    outcomes_.clear();
    // With --on-pin-failure warn, jobs run without pinned memory.
    const Severity of_pinning = settings_.warn_on_pin_failure ? Severity::warning : Severity::error;
    if (!members.empty()) {
      run(devices, "pinning", of_pinning, [&] {
        for (const DeviceId id : members) Device(id).allocate_pinned(pinned_bytes);
      });
    }
    run(devices, "contraction", Severity::error, [&] { contract_on(options); });
    run(devices, "factorization", Severity::error, [&] { factor_on(options); });
    notes_.row(members.empty() ? "tests" : "", concat(devices, ": ", join(outcomes_, ", ")));
  }

  const Json& results() const { return results_; }

 private:
  void run(const std::string& devices, const char* name, Severity severity,
           const std::function<void()>& trial) {
    const double start = clock_seconds();
    bool passed = true;
    try {
      trial();
    } catch (const std::exception& error) {
      passed = false;
      notes_.find(
          severity, devices, error.what(),
          "Choose other --devices. If nothing above explains it, report it with this output.");
    }
    results_.push_back({{"device", devices},
                        {"test", name},
                        {"passed", passed},
                        {"seconds", clock_seconds() - start}});
    outcomes_.push_back(concat(name, passed ? " passed" : " FAILED"));
  }

  const Settings& settings_;
  Notes& notes_;
  Json results_ = Json::array();
  std::vector<std::string> outcomes_;
};

}  // namespace

void run_trials(const std::vector<DeviceId>& gpus, const Settings& settings, Notes& notes) {
  Trials trials(settings, notes);
  trials.run_on("cpu", {});
  if (!gpus.empty() && gpus.front().place == Place::sim) {
    trials.run_on(concat("sim:", gpus.size()), gpus);  // simulated GPUs cannot be named singly
  } else {
    for (const DeviceId gpu : gpus) trials.run_on(gpu.name(), {gpu});
  }
  notes.facts["tests"] = trials.results();
}

}  // namespace einfold::examination
