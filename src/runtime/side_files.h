// The files of --report and --trace.
#pragma once

#include <span>

#include "einfold/tensor.hpp"
#include "machine/settings.h"

namespace einfold {

// Throws if one would replace the other, or a file of the call's.
void check_side_files(const Settings& settings, std::span<const Tensor> operands,
                      std::span<const Tensor> results);

// Finds before the work that the report could not be written after it.
void probe_report_file(const Settings& settings);

}  // namespace einfold
