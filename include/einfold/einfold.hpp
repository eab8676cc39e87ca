// The C++ interface: einsum of any size under a memory budget. Failures throw einfold::Error.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "einfold/error.hpp"
#include "einfold/options.hpp"
#include "einfold/report.hpp"
#include "einfold/store.hpp"
#include "einfold/subscripts.hpp"
#include "einfold/tensor.hpp"

namespace einfold {

struct RunControl {
  // A cudaStream_t of the GPU that holds the operands. The work is ordered in it, and may still be
  // running on return. With none, the result is complete on return.
  void* stream = nullptr;

  // Polled on the calling thread during long work. True ends a search or a run with an Error.
  std::function<bool()> should_stop{};

  // For a contraction: out = alpha * result + beta * out. With a beta of 0, `out` is not read.
  einfold_scalar alpha{1, 0};
  einfold_scalar beta{0, 0};

  bool scales() const {
    return alpha.real != 1 || alpha.imag != 0 || beta.real != 0 || beta.imag != 0;
  }
};

// A contraction that is known to fit its budgets. Making one allocates nothing large. A plan is
// immutable, and several threads may run it at once; the budgets then apply to each run.
class EINFOLD_API Plan {
 public:
  // Without `out`, the result is in C order, on the GPU of the operands if they have one.
  Plan(const Subscripts& subscripts, const std::vector<Tensor>& operands,
       const Options& options = {}, const Tensor* out = nullptr, const RunControl& control = {});

  // Follows the tree in a saved plan, or searches for one for a network file that has none. The
  // operands must have the file's shapes.
  static Plan load(const std::string& path, const std::vector<Tensor>& operands,
                   const Options& options = {}, const Tensor* out = nullptr,
                   const RunControl& control = {});

  // The network with its tree and slices, which hold on any machine. save() writes that text.
  std::string json() const;
  void save(const std::string& path) const;

  // Writes one self-contained page with the tree, the cost of each step and memory over time.
  void save_html(const std::string& path) const;

  // The result's type, shape, strides and place, with no data.
  const Tensor& result() const;
  const Report& report() const;

  // The operands must have the planned shapes. Other types, strides or places are planned anew.
  Report run(const std::vector<Tensor>& operands, const Tensor& out,
             const RunControl& control = {}) const;

  // The cheapest call: new data with the planned types, strides and places.
  Report run(std::span<const void* const> operands, void* out,
             const RunControl& control = {}) const;

 private:
  friend struct PlanAccess;
  struct State;
  std::shared_ptr<State> state_;
};

// The type, shape and place of the result, without planning.
EINFOLD_API Tensor describe_result(const Subscripts& subscripts,
                                   const std::vector<Tensor>& operands,
                                   const Options& options = {});

// The symmetry that the result has by that of the operands, and by operands that are one tensor.
EINFOLD_API Symmetry result_symmetry(const Subscripts& subscripts,
                                     const std::vector<Tensor>& operands);

// Plans and runs. Recent plans are cached.
EINFOLD_API Report einsum(const Subscripts& subscripts, const std::vector<Tensor>& operands,
                          const Tensor& out, const Options& options = {},
                          const RunControl& control = {});

// Frees the memory that is kept between calls.
EINFOLD_API void release_memory();

}  // namespace einfold
