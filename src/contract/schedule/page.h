// Formats a plan as one page of HTML, with no script and nothing to fetch.
#pragma once

#include <span>
#include <string>

#include "einfold/report.hpp"

namespace einfold {

// `files` is empty, or has a file name for each operand ("" for an operand in memory).
std::string format_page(const Report& report, std::span<const std::string> files);

}  // namespace einfold
