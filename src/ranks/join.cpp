#include "ranks/join.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "ranks/launcher.h"

namespace einfold {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::vector<std::shared_ptr<Group>> groups;
  pid_t process = 0;  // the process that started MPI; a forked child is no rank
  std::string refusal;
  bool has_ended = false;
};

constexpr auto registry = process_wide<Registry>;

// MPI calls these two, so nothing may be thrown through them.
void leave_group(void* attached) noexcept try {
  const std::scoped_lock lock(registry().mutex);
  if (!registry().has_ended) static_cast<Group*>(attached)->leave();
} catch (const std::exception&) {
  return;
}

void leave_all() noexcept try {
  const std::scoped_lock lock(registry().mutex);
  registry().has_ended = true;
  for (const auto& group : registry().groups) group->leave();
  for (const auto& group : registry().groups) group->has_left(true);
} catch (const std::exception&) {
  return;
}

void finalize_at_exit() {
  if (getpid() == registry().process) load_mpi().table->finalize();
}

std::string mismatch(const MpiLibrary& mpi, const Launcher& launcher, int world_size) {
  return concat(launcher.name, " started ", counted(launcher.size, "rank"), ", but ", mpi.version,
                " (", mpi.library, ") sees ", world_size,
                ". The launcher and the library do not match, and each process would do the whole "
                "job.\n  ",
                launcher.is_slurm ? "Use srun --mpi=pmix for Open MPI, and --mpi=pmi2 for MPICH."
                                  : "Use the mpirun that belongs to that library.");
}

const MpiLibrary& started_mpi() {
  Registry& state = registry();
  const MpiLibrary& mpi = load_mpi();
  if (state.process == 0) {
    mpi.check_thread();
    int started_here = 0;
    int world_size = 0;
    mpi.check(mpi.table->start(leave_all, &started_here, &world_size));
    state.process = getpid();
    if (started_here != 0) static_cast<void>(std::atexit(finalize_at_exit));
    const std::optional<Launcher> launcher = find_launcher();
    if (launcher && world_size == 1 && launcher->size > 1) {
      state.refusal = mismatch(mpi, *launcher, world_size);
    }
  }
  if (!state.refusal.empty()) fail_setup(state.refusal);
  if (state.has_ended) fail_setup("the option comm needs MPI, which the program has finalized.");
  if (state.process != getpid()) {
    fail_setup("a forked child is no rank, and cannot use the option comm. Use comm=none.");
  }
  return mpi;
}

// With no process manager, Open MPI would abort in MPI_Init, with advice that is not to the point.
// Under PMI-2 it is left to try, since a site may have built it for that.
void check_slurm() {
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher || !launcher->is_slurm || launcher->size <= 1 || launcher->abi != MpiAbi::unknown ||
      !load_mpi().version.starts_with("Open MPI") || registry().process != 0) {
    return;
  }
  fail_setup(launcher->name, " started ", counted(launcher->size, "task"), " that ",
             load_mpi().version,
             " cannot connect.\n  Use srun --mpi=pmix for Open MPI, and --mpi=pmi2 for MPICH.");
}

}  // namespace

std::shared_ptr<Group> join_group(std::optional<Index> comm) {
  if (!comm) return std::make_shared<Group>();
  const Index handle = *comm;
  Registry& state = registry();
  std::unique_lock lock(state.mutex);
  if (state.process == 0 && !is_mpi_job()) {
    if (handle != world_comm) {
      fail_value("the option comm is the handle ", handle, ", but this program has loaded no MPI.");
    }
    return std::make_shared<Group>();
  }
  check_slurm();
  const MpiLibrary& mpi = started_mpi();
  const einfold_mpi_threads level = mpi.check_thread();
  void* attached = nullptr;
  if (mpi.table->find_attached(handle, &attached) != 0) {
    fail_value("the option comm cannot be used: ", mpi.table->last_error(), ".");
  }
  const auto found = std::ranges::find(state.groups, attached, &std::shared_ptr<Group>::get);
  if (found != state.groups.end()) return *found;

  // Unlock for the collective: ranks' threads may join communicators in different orders.
  lock.unlock();
  einfold_mpi_handle own = 0;
  int rank = 0;
  int size = 0;
  mpi.check(mpi.table->duplicate(handle, &own, &rank, &size));
  auto group = std::make_shared<Group>(mpi, own, rank, size);
  lock.lock();
  std::erase_if(state.groups, [](const auto& earlier) { return earlier->has_left(false); });
  state.groups.push_back(group);
  mpi.check(mpi.table->attach(handle, group.get(), leave_group));
  lock.unlock();
  // Together, since the caller may turn a warning into an error.
  group->together([&] {
    if (level != EINFOLD_MPI_SINGLE || rank != 0) return;
    warn(concat(mpi.version,
                " provides MPI_THREAD_SINGLE, but einfold computes on several threads, "
                "of which one calls MPI.\n  Ask MPI_Init_thread for MPI_THREAD_FUNNELED or more."));
  });
  return group;
}

}  // namespace einfold
