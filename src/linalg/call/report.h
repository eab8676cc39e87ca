// The report of a factorization on one process.
#pragma once

#include "linalg/call/memo.h"

namespace einfold::linalg {

std::string title_of(const Task& task);

Report report_of(const Task& task, const Machine& machine, const Usage& usage);

// All but the time is usually as in the call's last run, whose report is then used again.
Report timed_report(Prepared& call, Usage usage, double seconds);

}  // namespace einfold::linalg
