// The build, the CPU, its memory and its scratch space.
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <fstream>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "base/loader.h"
#include "base/parallel.h"
#include "device/cpu/blas.h"
#include "device/cpu/host_limits.h"
#include "device/cpu/isa.h"
#include "device/locked_memory.h"
#include "doctor/steps.h"
#include "store/file.h"

namespace einfold::examination {
namespace {

// Half of what Linux allows by default.
constexpr Index locked_bytes = 4 * MiB;

// With less than these, little more than a demonstration can run.
constexpr Index scant_memory_bytes = 256 * MiB;
constexpr Index scant_scratch_bytes = GiB;

#ifdef __clang__
constexpr const char* compiler = "Clang " __clang_version__;
#else
constexpr const char* compiler = "GCC " __VERSION__;
#endif

#ifdef __OPTIMIZE__
constexpr bool is_optimized = true;
#else
constexpr bool is_optimized = false;
#endif

std::string cpu_model() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "unknown model";
}

void examine_build(Notes& notes) {
  notes.facts["build"] = {{"version", einfold_version()},
                          {"compiler", compiler},
                          {"optimized", is_optimized},
                          {"folder", own_folder()}};
  notes.row("build",
            concat("einfold ", einfold_version(), ", by ", trim(compiler), ", in ", own_folder()));
  if (is_optimized) return;
  notes.find(Severity::warning, "build", "this build is not optimized, and is many times slower.",
             "Build with CMAKE_BUILD_TYPE=Release.");
}

void examine_cpu(Notes& notes) {
  std::string kernels = "no";
  notes.attempt("cpu", "Unset EINFOLD_CPU_ISA.", [&] { kernels = cpu::chosen_isa().name; });
  const Index cores = std::thread::hardware_concurrency();
  notes.facts["cpu"] = {{"model", cpu_model()},
                        {"cores", cores},
                        {"usable_cores", available_threads()},
                        {"kernels", kernels},
                        {"blas", cpu::describe_blas()}};
  notes.row("cpu", concat(cpu_model(), ", ", available_threads(), " of ", counted(cores, "core"),
                          ", ", kernels, " kernels"));
  notes.row("blas", cpu::describe_blas());
}

void examine_memory(Notes& notes) {
  const cpu::HostLimits limits = cpu::host_limits();
  notes.facts["memory"] = {{"total_bytes", limits.total},
                           {"free_bytes", limits.free},
                           {"cgroup_limit_bytes", limit_json(limits.cgroup)},
                           {"address_limit_bytes", limit_json(limits.address_space)},
                           {"memlock_limit_bytes", limit_json(locked_memory_limit())}};
  notes.row("memory", concat(format_bytes(limits.free), " free of ", format_bytes(limits.total)));
  notes.row("limits", concat("cgroup ", describe_limit(limits.cgroup), ", address space ",
                             describe_limit(limits.address_space), ", memlock ",
                             describe_limit(locked_memory_limit())));
  if (limits.free >= scant_memory_bytes) return;
  notes.find(Severity::warning, "memory",
             concat("only ", format_bytes(limits.free), " of host memory are free."),
             "End other programs, ask the batch system for more, or raise ulimit -v.");
}

}  // namespace

void examine_host(Notes& notes) {
  examine_build(notes);
  examine_cpu(notes);
  examine_memory(notes);
}

void examine_scratch(const std::string& folder, Notes& notes) {
  constexpr std::string_view remedy = "Name a folder on a large disk with --scratch or TMPDIR.";
  const bool is_writable = notes.attempt("scratch", remedy, [&] {
    const File file = File::scratch(folder, "a file");
    file.write(remedy.data(), count_of(remedy), 0);
  });
  struct statfs system{};
  statfs(folder.c_str(), &system);
  const auto free = static_cast<Index>(system.f_bavail * system.f_bsize);
  const bool is_memory = system.f_type == TMPFS_MAGIC || std::cmp_equal(system.f_type, RAMFS_MAGIC);
  notes.facts["scratch"] = {{"folder", folder},
                            {"writable", is_writable},
                            {"free_bytes", free},
                            {"in_memory", is_memory}};
  notes.row("scratch", concat(folder, ", ", is_writable ? format_bytes(free) + " free" : "failed"));
  if (is_writable && is_memory) {
    notes.find(Severity::warning, "scratch",
               concat(folder, " is in memory, so scratch files take memory beyond --host-memory."),
               remedy);
  } else if (is_writable && free < scant_scratch_bytes) {
    notes.find(Severity::warning, "scratch",
               concat(folder, " has only ", format_bytes(free), " free."), remedy);
  }
}

void try_locking(Notes& notes) {
  // A mapping of its own, so that unlocking cannot touch pages that the caller has locked.
  void* memory =
      mmap(nullptr, locked_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const bool is_locked = memory != MAP_FAILED && mlock(memory, locked_bytes) == 0;
  const std::string reason = system_reason();
  if (memory != MAP_FAILED) munmap(memory, locked_bytes);
  notes.facts["pinning"] = {{"bytes", locked_bytes}, {"passed", is_locked}};
  notes.row("pinning",
            concat(is_locked ? "locked " : "failed to lock ", format_bytes(locked_bytes)));
  if (is_locked) return;
  notes.find(Severity::warning, "pinning",
             concat("could not pin ", format_bytes(locked_bytes), " of host memory (mlock: ",
                    reason, "). The memlock limit is ", describe_limit(locked_memory_limit()),
                    ". MPI over InfiniBand needs far more, and some GPU drivers do."),
             "Raise it with ulimit -l unlimited, or docker run --ulimit memlock=-1. Under Slurm, "
             "use srun --propagate=NONE.");
}

}  // namespace einfold::examination
