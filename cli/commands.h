// The subcommands. Each takes the words after its name, and throws einfold::Error on failure.
#pragma once

#include "arguments.h"
#include "einfold/einfold.hpp"

namespace einfold::cli {

void contract(Arguments arguments, const RunControl& control);
void plan(Arguments arguments, const RunControl& control);
void build_mpi(Arguments arguments);
void demo(Arguments arguments, const RunControl& control);
void doctor(Arguments arguments);

bool is_factorization(std::string_view name);
void factorize(std::string_view name, Arguments arguments, const RunControl& control);

// Helpers that several subcommands use.
std::optional<std::string> take_output(Arguments& arguments);
std::vector<Tensor> input_files(std::span<const std::string> paths);
std::vector<Tensor> described_files(const std::vector<std::vector<std::int64_t>>& shapes,
                                    const Options& options, DType usual);

}  // namespace einfold::cli
