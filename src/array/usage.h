// What the work on arrays has cost, in all threads, since the last report.
#pragma once

#include "array/context.h"
#include "runtime/usage.h"

namespace einfold::arrays {

void record(const Usage& usage);
// The peaks are those beside the arrays. A contraction or a factorization is a pass of no tiles.
void record_pass(const Context& context, Usage usage, Index tiles);

}  // namespace einfold::arrays
