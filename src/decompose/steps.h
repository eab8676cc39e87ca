// The contractions and factorizations of one decomposition, as nested calls with one report. The
// tensors between them take up to half of each budget, and beyond that go to the next tier.
#pragma once

#include "decompose/split.h"
#include "einfold/linalg.hpp"
#include "runtime/allocation.h"
#include "runtime/call.h"

namespace einfold::splitting {

class Steps;

// Frees a tensor's room once no kernel uses it.
struct Release {
  Steps* steps = nullptr;
  Index scratch_bytes = 0;
  void operator()(Allocation* allocation) const;
};

struct Owned {
  Tensor tensor;
  std::unique_ptr<Allocation, Release> allocation{};

  // For the host to read or write them, in its memory or in scratch.
  StoredTile elements_as(DType dtype) const {
    return {allocation->storage(),
            0,
            tensor.dtype,
            dtype,
            {{checked_volume(tensor.shape, 1, "a factor"), 1, 0, 1}}};
  }
};

class Steps {
 public:
  // The tensors are best in the memory of `home`, and steps work in `dtype`. With `is_forecast`,
  // tensors get no memory, and factorizations are dry runs.
  Steps(const Call& call, DeviceId home, DType dtype, bool is_forecast);

  const Settings& settings() const { return call_.settings(); }
  DType dtype() const { return dtype_; }

  // Reserves the host memory that the entries of these opened operands take.
  void count_sparse(std::span<const Tensor> operands);

  // A tensor at home, in C order or with the first dimension fastest.
  Tensor describe(const Shape& shape, bool column_major = false) const;
  // Room for a dense description, where it says or in a slower tier.
  Owned allocate(Tensor description);
  // A vector of these values in that type, where the steps read it fastest.
  Owned vector_of(std::span<const double> values, DType dtype);

  // Copies and contractions on a GPU may still be running in the caller's stream on return.
  // A step that only copies or scales stays on the CPU if its tensors are there.
  void copy(std::vector<Labelled> operands, const Labelled& out);
  void contract(std::vector<Labelled> operands, const Labelled& out,
                std::vector<std::vector<Index>> path = {});
  // The only subset that these take is that of a truncation, as in linalg/call/factorize.h.
  std::vector<Tensor> describe_factors(const linalg::Problem& problem, const Shape& shape) const;
  void factor(const linalg::Problem& problem, const Tensor& matrix,
              const std::vector<Tensor>& results);
  std::vector<Owned> factor(const linalg::Problem& problem, const Tensor& matrix);
  void wait();

  // The report is to show the tree of the latest step.
  void keep_path();
  Report report(std::string title);

 private:
  friend Release;

  void find_budgets();
  Figures held() const;
  void count(Usage usage);

  // Whether a brief step may go straight to the device: it is not shared, traced or short of
  // memory.
  bool takes_shortcuts() const;
  const Machine& small_machine();
  bool is_at_home(const Tensor& tensor) const { return location_of(tensor) == home_; }
  template <class Work>
  void in_stream(const Work& work);
  bool copy_at_once(const std::vector<Labelled>& operands, const Labelled& out);

  // A step gets the option dtype if `dtype` is set.
  std::shared_ptr<const Settings> settings_for(std::optional<DType> dtype, bool is_copy) const;
  Call step_call(std::span<const Tensor> operands, std::span<const Tensor> results, DType dtype,
                 bool is_copy);
  void run(const Call& call, bool is_copy, const std::function<Report(const Call&)>& step);
  void run_einsum(std::vector<Labelled> operands, const Labelled& out,
                  std::vector<std::vector<Index>> path, bool is_copy);

  const Call& call_;
  DeviceId home_;
  DType dtype_;
  bool is_forecast_;
  bool is_running_ = false;  // in the caller's stream

  std::optional<Settings> local_;  // this rank's, once the budgets are known
  Machine machine_;
  std::shared_ptr<const Machine> small_machine_;
  std::array<Share, 2> shares_;  // for Tier::device and Tier::host
  Index scratch_bytes_ = 0;

  Report latest_;
  Report::Outline total_{.operation = "decompose"};
};

}  // namespace einfold::splitting
