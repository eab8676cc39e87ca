// The public functions for factorizations, where ranks make the call together.
#pragma once

#include "einfold/linalg.hpp"

namespace einfold::linalg::on_ranks {

// It is quick to say no.
bool is_wanted(const std::vector<Tensor>& operands, const std::vector<Tensor>& results,
               const Options& options);

// As in einfold/linalg.hpp, and collective.
std::vector<Tensor> describe_results(const Problem& problem, const std::vector<Tensor>& operands,
                                     const Options& options);
Report dry_run(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Options& options);
Report run(const Problem& problem, const std::vector<Tensor>& operands,
           const std::vector<Tensor>& results, const Options& options, const RunControl& control);

}  // namespace einfold::linalg::on_ranks
