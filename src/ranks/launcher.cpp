#include "ranks/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>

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

struct Process {
  long group = 0;
  bool has_terminal = false;
  bool ignores_ctrl_z = false;
};

// From /proc/PID/stat, whose fields are counted here from the one after the command's name.
std::optional<Process> process_of(const std::string& number) {
  std::string line;
  std::getline(std::ifstream("/proc/" + number + "/stat"), line);
  const std::vector<std::string> fields = split(line.substr(line.rfind(')') + 1), ' ');
  if (fields.size() <= 31) return std::nullopt;
  const auto field = [&](int place) { return std::strtol(fields[place].c_str(), nullptr, 10); };
  return Process{field(3), field(5) != 0, (field(31) & (1L << (SIGTSTP - 1))) != 0};
}

// Whether this process was started from the shell of `srun --pty bash`, whose other tasks have
// read /dev/null and ended. A step that this shell starts inherits SLURM_PTY_PORT, but its task has
// no terminal. And `srun --pty PROGRAM` is a job: it does no job control, as a shell does by
// ignoring Ctrl-Z and giving each command a process group.
bool is_in_slurm_shell() {
  if (!is_set("SLURM_PTY_PORT") || number_in({"SLURM_PROCID", "SLURM_LOCALID"}) > 0) return false;
  const char* number = std::getenv("SLURM_TASK_PID");
  if (number == nullptr) return true;
  const std::optional<Process> task = process_of(number);
  // A container may hide the task.
  if (!task) return process_of("self").value_or(Process{}).has_terminal;
  return task->has_terminal && (task->ignores_ctrl_z || task->group != getpgrp());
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

std::string variable(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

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
  const bool is_step = is_set("SLURM_STEP_NUM_TASKS") || number_in({"SLURM_LOCALID"}) > 0;
  if (is_step && !is_in_slurm_shell()) return slurm();
  return std::nullopt;
}

}  // namespace einfold
