#include "ranks/mpi_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <mutex>

#include "base/errors.h"
#include "base/loader.h"
#include "device/plugins.h"
#include "ranks/cray.h"
#include "ranks/launcher.h"

namespace einfold {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view build_advice =
    "\n  Build the plug-in for this site's MPI with `einfold build-mpi`.";

// Open MPI's components, and our plug-ins, take MPI's symbols from the global scope.
constexpr int load_flags = RTLD_NOW | RTLD_GLOBAL;

std::string_view plugin_name(MpiAbi abi) {
  if (abi == MpiAbi::standard) return "mpi_abi";
  return abi == MpiAbi::openmpi ? "openmpi" : "mpich";
}

bool has_mpi(void* library) { return library != nullptr && dlsym(library, "PMPI_Init") != nullptr; }

// Every MPI in use has one of the three ABIs, or else needs a plug-in of its own.
MpiAbi abi_of(void* library) {
  // A library of MPI 5 with another ABI has this function too, and answers -1.
  if (void* ask = dlsym(library, "MPI_Abi_get_version")) {
    int major = -1;
    int minor = -1;
    reinterpret_cast<int (*)(int*, int*)>(ask)(&major, &minor);
    if (major > 0) return major == 1 ? MpiAbi::standard : MpiAbi::unknown;
  }
  if (dlsym(library, "ompi_mpi_comm_world") != nullptr) return MpiAbi::openmpi;
  return dlsym(library, "MPIR_Dup_fn") != nullptr ? MpiAbi::mpich : MpiAbi::unknown;
}

std::string path_of(void* library) {
  Dl_info info{};
  return dladdr(dlsym(library, "PMPI_Init"), &info) != 0 ? info.dli_fname : "";
}

// Python loads mpi4py's MPI into a scope of its own, so it is looked for by name.
void* loaded_mpi() {
  std::vector<std::string> paths;
  const auto note = [](dl_phdr_info* info, size_t /*size*/, void* list) {
    if (std::string_view(info->dlpi_name).find("/libmpi") != std::string::npos) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(note, &paths);
  for (const std::string& path : paths) {
    void* library = dlopen(path.c_str(), load_flags | RTLD_NOLOAD);
    if (has_mpi(library)) return library;
  }
  void* program = dlopen(nullptr, RTLD_NOW);
  return has_mpi(program) ? program : nullptr;
}

// Looks first beside the mpiexec on PATH, since a module or conda environment may set only PATH.
std::vector<std::string> places_for(MpiAbi abi) {
  std::vector<std::string> names{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"};
  if (abi == MpiAbi::openmpi) names = {"libmpi.so.40"};
  if (abi == MpiAbi::standard) names = {"libmpi_abi.so.1"};
  std::vector<std::string> places;
  for (const fs::path folder : split(variable("PATH"), ':')) {
    std::error_code error;
    if (!folder.is_absolute() || !exists(folder / "mpiexec", error)) continue;
    for (const char* beside : {"../lib", "../lib64", "../lib/release"}) {
      for (const std::string& name : names) {
        if (exists(folder / beside / name, error)) places.push_back(folder / beside / name);
      }
    }
    break;
  }
  places.insert(places.end(), names.begin(), names.end());
  if (abi != MpiAbi::mpich) return places;
  // On a Cray only its own MPI can join the tasks of srun or PALS, whatever else is on the paths.
  const bool is_cray = !variable("CRAY_MPICH_DIR").empty() || !variable("PALS_RANKID").empty();
  const bool is_first = is_cray && variable("MPI_LOCALRANKID").empty();
  const std::vector<std::string> crays = cray_mpi_libraries();
  places.insert(is_first ? places.begin() : places.end(), crays.begin(), crays.end());
  return places;
}

void* open_for(const std::optional<Launcher>& launcher) {
  const std::string named = variable("EINFOLD_MPI_LIBRARY");
  std::string reasons;
  const MpiAbi native = launcher ? launcher->abi : MpiAbi::unknown;
  for (const MpiAbi abi : {MpiAbi::openmpi, MpiAbi::mpich, MpiAbi::standard}) {
    if (native != MpiAbi::unknown && abi != native && abi != MpiAbi::standard) continue;
    for (const std::string& place : named.empty() ? places_for(abi) : std::vector{named}) {
      void* library = dlopen(place.c_str(), load_flags);
      if (has_mpi(library)) return library;
      reasons += concat("\n    ", library == nullptr ? dlerror() : place + " is no MPI library");
    }
    if (!named.empty()) break;
  }
  fail_setup("cannot load the MPI library", launcher ? " that goes with " + launcher->name : "",
             ":", reasons,
             "\n  Load this site's MPI module, or set EINFOLD_MPI_LIBRARY to the library's path.");
}

MpiLibrary open_plugin(const std::string& path, int flags) {
  if (const std::string damage = truncation_of(path); !damage.empty()) {
    fail_setup("the MPI plug-in did not load: ", damage, ".", build_advice);
  }
  void* plugin = dlopen(path.c_str(), flags);
  void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "einfold_mpi_plugin");
  if (entry == nullptr) fail_setup("the MPI plug-in did not load: ", dlerror(), build_advice);
  const einfold_mpi_table* table = reinterpret_cast<decltype(&einfold_mpi_plugin)>(entry)();
  // One that build-mpi made with release 0.1.0 ends before `threads`.
  if (table->size != sizeof(einfold_mpi_table) &&
      table->size != offsetof(einfold_mpi_table, threads)) {
    fail_setup(path, " is from another version of einfold.", build_advice);
  }
  std::string version = table->version();
  version.resize(std::min(version.size(), version.find_first_of(",\n")));
  std::ranges::replace(version, '\t', ' ');
  return {table, path, path_of(RTLD_DEFAULT), version};
}

// `library` is the MPI that the program has loaded, or null.
MpiLibrary open_with_plugin(void* library) {
  if (const std::string own = variable("EINFOLD_MPI_PLUGIN"); !own.empty()) {
    void* plugin = library == nullptr ? nullptr : dlopen(own.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (has_mpi(plugin) && path_of(plugin) != path_of(library)) {
      fail_setup("EINFOLD_MPI_PLUGIN ", own, " is for ", path_of(plugin),
                 ", but this program uses ", path_of(library), ".", build_advice);
    }
    return open_plugin(own, load_flags);
  }
  if (library == nullptr) library = open_for(find_launcher());
  const MpiAbi abi = abi_of(library);
  if (abi == MpiAbi::unknown) {
    fail_setup(path_of(library), " has neither the standard ABI, nor that of Open MPI or MPICH.",
               build_advice);
  }
  const std::string path = plugin_path(plugin_name(abi));
  if (std::error_code error; !fs::exists(path, error)) {
    fail_setup("this build of einfold has no plug-in for ", path_of(library), ": ", path,
               " is missing.", build_advice);
  }
  return open_plugin(path, RTLD_NOW | RTLD_LOCAL);
}

MpiLibrary load() {
  void* library = loaded_mpi();
  // The transport layer is best loaded first, before anything tells whether the MPI is Cray's.
  if (library == nullptr && find_launcher().value_or(Launcher{}).abi != MpiAbi::openmpi)
    load_cray_gpu_transport();
  MpiLibrary mpi = open_with_plugin(library);
  if (mpi.version.find("CRAY MPICH") == std::string::npos) return mpi;
  int is_initialized = 0;
  reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Initialized"))(&is_initialized);
  const std::string reasons = is_initialized != 0 ? "" : load_cray_gpu_transport();
  if (reasons.empty()) return mpi;
  fail_setup(
      "MPICH_GPU_SUPPORT_ENABLED is set, so Cray's MPI needs a GPU transport layer, and none "
      "loads:",
      reasons,
      "\n  Load the modules cray-mpich, and cudatoolkit or rocm. Or set "
      "MPICH_GPU_SUPPORT_ENABLED=0.");
}

}  // namespace

void MpiLibrary::check(int status) const {
  if (status != 0) fail_setup(version, " failed: ", table->last_error(), ".");
}

einfold_mpi_threads MpiLibrary::check_thread() const {
  if (table->size < sizeof *table) return EINFOLD_MPI_MULTIPLE;  // it cannot say
  einfold_mpi_threads level = EINFOLD_MPI_SINGLE;
  int is_main = 0;
  check(table->threads(&level, &is_main));
  if (level >= EINFOLD_MPI_SERIALIZED || is_main != 0) return level;
  fail_setup(version, " provides MPI_THREAD_", level == EINFOLD_MPI_SINGLE ? "SINGLE" : "FUNNELED",
             ", so only the thread that initialized it may use the option comm.\n  Make the call "
             "from that thread, or ask MPI_Init_thread for MPI_THREAD_SERIALIZED.");
}

bool is_mpi_job() {
  const std::optional<Launcher> launcher = find_launcher();
  // One task of srun may have been started without any thought of MPI.
  const bool is_lone_task = launcher && launcher->is_slurm && launcher->size <= 1;
  return (launcher && !is_lone_task) || loaded_mpi() != nullptr;
}

const MpiLibrary& load_mpi() {
  static const MpiLibrary& library = *new MpiLibrary(load());  // never destroyed: used at exit
  return library;
}

}  // namespace einfold
