// One budget and one report for a call that is made of several, with tensors kept between them.
#pragma once

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "decompose/split.h"
#include "device/device.h"
#include "einfold/linalg.hpp"

namespace einfold::splitting {

struct Owned {
  Memory memory;
  Tensor tensor;
};

class Ledger {
 public:
  // The tensors are in the memory of `home`, and steps work in `dtype`.
  Ledger(Options options, const RunControl& control, DeviceId home, DType dtype);

  const Options& options() const { return options_; }
  DType dtype() const { return dtype_; }

  // A tensor at home, in C order or with the first dimension fastest.
  Tensor describe(const Shape& shape, bool column_major = false) const;

  // Memory for a dense description.
  static Owned allocate(Tensor description);

  // Takes the tensors' bytes off the budget. `matrix` describes the largest one to be factored.
  void set_aside(double elements, linalg::Operation operation, const Tensor& matrix);

  // A step that only copies or scales stays on the CPU if its tensors are there.
  void copy(const std::vector<Labelled>& operands, const Labelled& out);
  void contract(const std::vector<Labelled>& operands, const Labelled& out,
                std::vector<std::vector<Index>> path = {});

  std::vector<Tensor> describe_factors(linalg::Operation operation, const Tensor& matrix) const;
  void factor(linalg::Operation operation, const Tensor& matrix,
              const std::vector<Tensor>& results);
  std::vector<Owned> factor(linalg::Operation operation, const Tensor& matrix);
  void rehearse(linalg::Operation operation, const Tensor& matrix);

  // The report shows the tree of the latest step.
  void keep_path() { path_step_ = count_of(steps_) - 1; }

  Report report() const;

 private:
  std::string memory() const { return home_.is_cpu() ? "host" : "device"; }
  void run_einsum(const std::vector<Labelled>& operands, const Labelled& out,
                  std::vector<std::vector<Index>> path, Options options);

  // A refusal's figures get the tensors between the steps. The step's budget lacks `withheld`.
  Report counting_held(const std::function<Report()>& step, Index withheld) const;
  void record(const std::function<Report()>& step);

  Options options_;
  RunControl control_;
  DeviceId home_;
  DType dtype_;
  Index held_ = 0;
  std::vector<Json> steps_;
  std::vector<bool> is_copy_;
  int path_step_ = -1;
  Report last_factorization_;
};

}  // namespace einfold::splitting
