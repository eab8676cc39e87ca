// A sparse matrix times a dense tensor, straight from the caller's CSR, CSC or sorted COO. It needs
// no sorted copy of the entries, so it also serves a matrix that is in a GPU's memory.
#pragma once

#include "base/fibres.h"
#include "contract/request.h"
#include "contract/schedule/report.h"
#include "einfold/sparse.hpp"
#include "runtime/call.h"

namespace einfold {

class CompressedProduct {
 public:
  // Null unless the result keeps the axis along which the entries are grouped, and all tensors are
  // in the memory of one device that may be used.
  static std::unique_ptr<const CompressedProduct> plan(const Call& call, const Einsum& einsum);

  explicit CompressedProduct(Subscripts subscripts) : subscripts_(std::move(subscripts)) {}

  const Subscripts& subscripts() const { return subscripts_; }
  const Tensor& result() const { return result_; }
  const Report& report() const { return report_; }

  // One stage with no operations, which serves reports and saved plans.
  const std::shared_ptr<const Schedule>& schedule() const { return schedule_; }

  // Only a run shows whether a COO matrix is sorted.
  bool may_be_unsorted() const { return is_coo_; }

  // Nothing, with the output untouched, if an index is out of range or out of order, or if the
  // output overlaps the matrix.
  std::optional<Report> run(const Call& call, const std::vector<Tensor>& operands,
                            const Tensor& out) const;

 private:
  // An operand's copy in the arena, in the result's type and with contiguous rows.
  struct Copy {
    Kernel kernel;
    Index offset;
  };

  bool arrange(const Job& job, const Sparse& matrix, const Machine& machine, DeviceId device);
  void describe(Job job, const Machine& machine, DeviceId device);
  bool multiply(const Call& call, const Sparse& matrix, const void* dense, void* out,
                const Queue& queue, std::byte* arena) const;

  Subscripts subscripts_;
  int sparse_ = 0;     // the matrix's number among the operands
  int kept_axis_ = 0;  // of the matrix
  bool is_coo_ = false;
  Tensor result_;

  FibreProduct product_;  // without addresses
  std::optional<Copy> values_, dense_;
  Index workspace_offset_ = 0;  // the arena starts with the starts of a COO matrix

  std::shared_ptr<const Schedule> schedule_;
  Report report_;
};

}  // namespace einfold
