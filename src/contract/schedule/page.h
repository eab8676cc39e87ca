// A plan -> one page of HTML, with no script and nothing to fetch.
#pragma once

#include <span>
#include <string>

#include "einfold/report.hpp"

namespace einfold {

// `files` are empty, or have each operand's file name if it has one.
std::string format_page(const Report& report, std::span<const std::string> files);

}  // namespace einfold
