// The contractions and factorizations of one decomposition, as nested calls with one report. The
// tensors between them take up to half of each budget, and beyond that go to the next tier.
#pragma once

#include "decompose/split.h"
#include "einfold/linalg.hpp"
#include "runtime/allocation.h"
#include "runtime/call.h"

namespace einfold::splitting {

struct Owned {
  Tensor tensor;
  Allocation allocation{};
  std::shared_ptr<void> in_scratch{};  // counts its bytes there

  // For the host to read or write them, wherever they are.
  StoredTile elements_as(DType dtype) const {
    return {allocation.storage(),
            0,
            tensor.dtype,
            dtype,
            {{Box::whole(tensor.shape).volume(), 1, 0, 1}}};
  }
};

class Steps {
 public:
  // The tensors are best in the memory of `home`, and steps work in `dtype`. With `is_forecast`,
  // tensors get no memory, and factorizations are dry runs.
  Steps(const Call& call, DeviceId home, DType dtype, bool is_forecast);

  const Settings& settings() const { return call_.settings(); }
  DType dtype() const { return dtype_; }

  // A tensor at home, in C order or with the first dimension fastest.
  Tensor describe(const Shape& shape, bool column_major = false) const;
  // Room for a dense description, where it says or in a slower tier.
  Owned allocate(const Tensor& description);

  // A step that only copies or scales stays on the CPU if its tensors are there.
  void copy(const std::vector<Labelled>& operands, const Labelled& out);
  void contract(const std::vector<Labelled>& operands, const Labelled& out,
                std::vector<std::vector<Index>> path = {});
  std::vector<Tensor> describe_factors(linalg::Operation operation, const Tensor& matrix) const;
  void factor(linalg::Operation operation, const Tensor& matrix,
              const std::vector<Tensor>& results);
  std::vector<Owned> factor(linalg::Operation operation, const Tensor& matrix);

  // The report is to show the tree of the latest step.
  void keep_path();
  Report report(std::string title);

 private:
  void find_budgets();
  Figures held() const;
  void run(Options options, bool is_copy, const std::function<Report(const Call&)>& step);
  void run_einsum(const std::vector<Labelled>& operands, const Labelled& out,
                  std::vector<std::vector<Index>> path, bool is_copy);

  const Call& call_;
  DeviceId home_;
  DType dtype_;
  bool is_forecast_;
  Options options_;  // of the steps

  std::optional<Settings> local_;  // this rank's, once the budgets are known
  Machine machine_;
  std::array<Share, 2> shares_;  // for Tier::device and Tier::host
  Index scratch_bytes_ = 0;

  Report latest_;
  Report::Outline total_{.operation = "decompose"};
};

}  // namespace einfold::splitting
