// Calls that several MPI ranks make together. The option "comm" asks for that:
//
//   options.set("comm", "world");
//   options.set("comm", std::to_string(MPI_Comm_c2f(comm)));
//
// Every rank then makes the same call. A tensor is either whole on every rank, or a file that all
// can reach, or this rank's block of a larger one (Tensor::whole_shape). An error on one rank is
// thrown on all.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "einfold/options.hpp"
#include "einfold/tensor.hpp"

namespace einfold {

class Group;

class EINFOLD_API Ranks {
 public:
  // The ranks of the option "comm", or this process. A communicator's first use is collective.
  explicit Ranks(const Options& options);

  // The rank that a launcher such as mpirun gave this process, if it started several. Loads no MPI.
  static std::optional<int> launched_as();

  int rank() const;
  int size() const;

  // Collective. If `work` throws on any rank, this throws on all. So work that may fail between
  // calls of einfold, such as allocating a result, leaves no rank waiting.
  void together(const std::function<void()>& work) const;

  // Collective. Describes this rank's block, for blocks that follow each other along `axis` in the
  // order of the ranks.
  Tensor stack(Tensor block, int axis) const;

  // This rank's block of that shape, as einfold would leave a result. It has no data.
  Tensor block_of(const std::vector<std::int64_t>& whole_shape, DType dtype) const;

 private:
  std::shared_ptr<Group> group_;
};

}  // namespace einfold
