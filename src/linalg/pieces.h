// Cuts long routines and copies into pieces, since a run can stop only between two tasks.
#pragma once

#include "linalg/worker.h"

namespace einfold::linalg {

// Runs what Worker::run() was given as smaller routines, which may be cut in turn. Returns false,
// with nothing done, if this routine or size cannot be cut.
bool run_in_pieces(Worker& worker, const DenseCall& call, std::span<const Argument> arguments,
                   double flops);

// The same for Worker::copy(), if the copy would be long.
bool copy_in_pieces(Worker& worker, const Matrix& from, const Matrix& to);

}  // namespace einfold::linalg
