// Loads this process's MPI library and its plug-in. The order of choice is EINFOLD_MPI_PLUGIN, a
// library that is already loaded, and then the library that matches the launcher.
#pragma once

#include <string>

#include "einfold/mpi_plugin.h"

namespace einfold {

struct MpiLibrary {
  const einfold_mpi_table* table;
  std::string plugin;   // its path
  std::string library;  // its path
  std::string version;  // the first words of the library's own text

  // Throws, with MPI's reason, unless `status` is 0.
  void check(int status) const;

  // The level of thread support. Throws if that forbids the calling thread to use MPI.
  einfold_mpi_threads check_thread() const;
};

// Whether a launcher started this process, or the program has loaded an MPI.
bool is_mpi_job();

// Throws, with the places searched and the loader's reasons. It does not initialize MPI.
const MpiLibrary& load_mpi();

}  // namespace einfold
