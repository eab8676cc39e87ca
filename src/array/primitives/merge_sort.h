// Sorts a line of any length: one pass sorts runs that fit in memory, and another merges them.
#pragma once

#include "array/primitives/host_work.h"

namespace einfold::arrays {

// `result` gets the sorted values, or with `finds_order` their positions, in a stable order.
void merge_sort(HostWork& work, const View& line, const View& result, bool finds_order);

}  // namespace einfold::arrays
