// Splits a tensor, or a contraction, into two tensors that share one new label:
//
//   decompose("lpqr->lpx,xqr", {t}, {.max_extent = 64}, allocate);
//
// docs/decompose.md explains the fields. Failures throw einfold::Error.
#pragma once

#include <optional>

#include "einfold/decompose.h"
#include "einfold/einfold.hpp"

namespace einfold {

struct Decomposition {
  std::optional<std::string> method{};  // "qr", "svd" or "randomized"

  // Which singular values are kept. A cutoff of 0 drops none.
  std::optional<std::int64_t> max_extent{};
  double abs_cutoff = 0;
  double rel_cutoff = 0;
  double discarded_weight_cutoff = 0;

  std::optional<std::string> normalization{};  // "L1", "L2" or "LInf"
  std::optional<std::string> partition{};      // "U", "V" or "UV"
  std::optional<std::int64_t> iterations{};    // of the randomized method

  // Allows several operands and summed labels. Without this flag, either is an error.
  bool contracts = false;

  // The first label of each side varies fastest in the matrix that is factored, and not the last.
  bool column_major = false;
};

// Allocates a result during the call, since its size depends on the data. The function gets a
// description with the best strides, and returns that tensor with data and with any strides.
using AllocateFactor = std::function<Tensor(einfold_factor, const Tensor& description)>;

struct Decomposed {
  einfold_decompose_info info;
  Report report;
};

// The results are complete on return. The call waits for earlier work in `control.stream`.
EINFOLD_API Decomposed decompose(std::string_view subscripts, const std::vector<Tensor>& operands,
                                 const Decomposition& how, const AllocateFactor& allocate,
                                 const Options& options = {}, const RunControl& control = {});

// What a QR or an SVD of one operand would cost, as linalg::dry_run() says it.
EINFOLD_API Report decompose_dry_run(std::string_view subscripts, const Tensor& operand,
                                     const Decomposition& how, const Options& options = {});

}  // namespace einfold
