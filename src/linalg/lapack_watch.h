// Lets Ctrl-C end LAPACK's eigh and SVD, which can neither be cut into pieces nor be told to stop.
//
// They call a few helpers all the time, through the jump table of einfold's own copy of OpenBLAS.
// The first watch points those entries at wrappers, which poll and then go on to the helper. What
// the poll throws unwinds LAPACK's frames, which own nothing. No wrapped helper is called while
// OpenBLAS's threads are at work. A library without such a table is simply not interrupted.
#pragma once

#include <functional>

namespace einfold::linalg {

// Runs `routine`, in which LAPACK uses that many threads. This thread calls `poll` often meanwhile,
// and throws what that throws.
void run_watched(const std::function<void()>& routine, const std::function<void()>& poll,
                 int threads);

}  // namespace einfold::linalg
