#include "ranks/launcher.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"

namespace einfold {
namespace {

constexpr long most_ranks = 1L << 30;

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

int leading_number(const char* text) {
  return static_cast<int>(std::clamp(std::strtol(text, nullptr, 10), 0L, most_ranks));
}

// The number in the first of these environment variables that is set, or 0.
int number_in(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* text = std::getenv(name)) return leading_number(text);
  }
  return 0;
}

// Slurm lists the tasks of all nodes, as in "4(x2),3".
int slurm_local_size() {
  const char* list = std::getenv("SLURM_STEP_TASKS_PER_NODE");
  int node = number_in({"SLURM_NODEID"});
  for (const std::string& run : split(list == nullptr ? "" : list, ',')) {
    const size_t times = run.find("(x");
    node -= times == std::string::npos ? 1 : leading_number(&run[times + 2]);
    if (node < 0) return leading_number(run.c_str());
  }
  return 0;
}

Launcher slurm() {
  Launcher launcher{.name = "srun",
                    .is_slurm = true,
                    .rank = number_in({"SLURM_PROCID"}),
                    .size = number_in({"SLURM_STEP_NUM_TASKS"}),
                    .local_rank = number_in({"SLURM_LOCALID"}),
                    .local_size = slurm_local_size()};
  if (is_set("PMIX_RANK")) {
    launcher.name += " --mpi=pmix";
    launcher.abi = MpiAbi::openmpi;
  } else if (is_set("PMI_RANK") || is_set("PALS_RANKID")) {
    launcher.name += is_set("PMI_FD") ? " --mpi=pmi2" : "";
    launcher.abi = MpiAbi::mpich;
  }
  return launcher;
}

// Flux does not say how many tasks a node has, and by default deals them evenly.
Launcher flux() {
  const int size = number_in({"FLUX_JOB_SIZE"});
  const int local_rank = number_in({"FLUX_TASK_LOCAL_ID"});
  const auto even = static_cast<int>(ceil_div(size, std::max(number_in({"FLUX_JOB_NNODES"}), 1)));
  return {.name = "flux run",
          .abi = MpiAbi::mpich,
          .rank = number_in({"FLUX_TASK_RANK"}),
          .size = size,
          .local_rank = local_rank,
          .local_size = std::max(even, local_rank + 1)};
}

}  // namespace

std::optional<Launcher> find_launcher() {
  if (is_set("OMPI_COMM_WORLD_SIZE")) {
    return Launcher{.name = "Open MPI's mpirun",
                    .abi = MpiAbi::openmpi,
                    .rank = number_in({"OMPI_COMM_WORLD_RANK"}),
                    .size = number_in({"OMPI_COMM_WORLD_SIZE"}),
                    .local_rank = number_in({"OMPI_COMM_WORLD_LOCAL_RANK"}),
                    .local_size = number_in({"OMPI_COMM_WORLD_LOCAL_SIZE"})};
  }
  if (is_set("FLUX_TASK_LOCAL_ID") && !is_set("MPI_LOCALRANKID")) return flux();
  // On a Cray, srun sets some of PALS's variables too, but not this one.
  const bool is_pals =
      is_set("PALS_RANKID") && (is_set("PALS_LOCAL_SIZE") || !is_set("SLURM_STEP_NUM_TASKS"));
  const bool is_hydra =
      is_set("MPI_LOCALRANKID") || (is_set("PMI_SIZE") && !is_set("SLURM_STEP_ID"));
  if (is_hydra || is_pals) {
    return Launcher{.name = is_pals ? "Cray's mpiexec" : "MPICH's mpiexec",
                    .abi = MpiAbi::mpich,
                    .rank = number_in({"PMI_RANK", "PALS_RANKID"}),
                    .size = number_in({"PMI_SIZE"}),
                    .local_rank = number_in({"MPI_LOCALRANKID", "PALS_LOCAL_RANKID"}),
                    .local_size = number_in({"MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"})};
  }
  // A batch script has SLURM_LOCALID too, but is no step, and has all of its node's GPUs.
  if (is_set("SLURM_STEP_NUM_TASKS") || number_in({"SLURM_LOCALID"}) > 0) return slurm();
  return std::nullopt;
}

}  // namespace einfold
