// A pass that keeps one axis whole. Its kernel gets batches of lines along that axis, as a batched
// transform or a segmented sort of any device would take them.
#pragma once

#include "array/pass.h"

namespace einfold::arrays {

// The lines run along the last axis of both patches, on which `batch` has the extent 1.
struct Lines {
  Extents batch;
  Patch in;
  Patch out;
  std::byte* workspace;
  int threads;
};

struct LineJob {
  Index length;  // of a line of the result
  DType dtype;
  Index workspace_bytes;  // for each call of the kernel
  bool takes_own_workspace;
  std::function<void(const Lines&)> kernel;
};

// Whether the budget holds one line of the input and of the result, and the workspace.
bool lines_fit(const Array& array, int axis, const LineJob& job);

// The lines must fit.
Array along_axis(const Array& array, int axis, const LineJob& job);

// A view with that axis last, and its inverse.
Array with_axis_last(const Array& array, int axis);
Array with_last_axis_at(const Array& array, int axis);

// The array if it is dense in C order, and else a copy.
Array in_c_order(const Array& array);

}  // namespace einfold::arrays
