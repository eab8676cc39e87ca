// What the launcher of this process, if it has one, says in the environment.
#pragma once

#include <optional>
#include <string>

namespace einfold {

enum class MpiAbi : std::uint8_t { unknown, openmpi, mpich, standard };

struct Launcher {
  std::string name;  // such as "srun --mpi=pmix"
  MpiAbi abi = MpiAbi::unknown;
  bool is_slurm = false;

  // The sizes are 0 where the launcher does not say.
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  int local_size = 0;
};

// The value of an environment variable, or empty.
std::string variable(const char* name);

// Prefers mpirun to srun, since mpirun may have started its own daemons with srun. The shell of
// `srun --pty bash` has no launcher.
std::optional<Launcher> find_launcher();

}  // namespace einfold
