// Where Cray's MPICH keeps its libraries, and what it needs before MPI_Init.
#pragma once

#include <string>
#include <vector>

namespace einfold {

// The paths of its MPI libraries, which are named after each PrgEnv's compiler. The best is first.
std::vector<std::string> cray_mpi_libraries();

// With MPICH_GPU_SUPPORT_ENABLED, its MPI_Init aborts unless a GPU transport layer is loaded. This
// loads one if so, and returns the loader's reasons, a line each, if none loads.
std::string load_cray_gpu_transport();

}  // namespace einfold
