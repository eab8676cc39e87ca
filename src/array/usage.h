// What the work on arrays has cost, in all threads, since the last report.
#pragma once

#include "array/context.h"
#include "runtime/usage.h"

namespace einfold::arrays {

void record(const Usage& usage);
// `usage` excludes the arrays' own memory, which is added here. Contractions have 0 tiles.
void record_pass(const Context& context, Usage usage, Index tiles);
// For work that ran at once, on the CPU.
void record_small_pass(const Context& context, Index flops);

}  // namespace einfold::arrays
