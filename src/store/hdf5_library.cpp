#include "store/hdf5_library.h"

#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/errors.h"

namespace einfold {
namespace {

std::recursive_mutex hdf5_mutex;

// The system's come first, since h5py's own is not safe against a thread that uses h5py meanwhile.
std::vector<std::string> hdf5_candidates() {
  std::vector<std::string> names;
  for (const char* version : {".320", ".310", ".200", ".103", ".101", ".100", ""}) {
    for (const char* flavour : {"", "_serial", "_openmpi", "_mpich"}) {
      names.push_back(concat("libhdf5", flavour, ".so", version));
    }
  }
  std::vector<std::string> patterns;
  if (const char* conda = std::getenv("CONDA_PREFIX")) {
    patterns.push_back(concat(conda, "/lib/libhdf5.so.*"));
  }
  // Wheels lie side by side: ours, in einfold/lib, and NumPy's, in numpy.libs.
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t, void* found) {
        const std::string_view path = loaded->dlpi_name;
        for (const char* part : {"/einfold/lib/", "/einfold/bin/", "/numpy.libs/", "/h5py.libs/"}) {
          if (path.rfind(part) == std::string_view::npos) continue;
          static_cast<std::vector<std::string>*>(found)->push_back(
              concat(path.substr(0, path.rfind(part)), "/h5py.libs/libhdf5-*.so*"));
        }
        return 0;
      },
      &patterns);
  for (const std::string& pattern : patterns) {
    glob_t matches{};
    if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) names.emplace_back(matches.gl_pathv[0]);
    globfree(&matches);
  }
  return names;
}

std::optional<Hdf5Library> try_hdf5(const std::string& name, std::string& reason) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const std::string message = dlerror();
    if (!message.starts_with(name + ": cannot open shared object file: No such")) reason = message;
    return std::nullopt;
  }
  Hdf5Library library{handle, ""};
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  if (library.failure.empty()) library.version(&major, &minor, &patch);
  library.release_number = (100 * major) + minor;
  if (library.release_number >= 110) return library;
  reason = concat(name, ": ", library.failure.empty() ? "it is older than 1.10" : library.failure);
  return std::nullopt;
}

}  // namespace

// A failure is not remembered, so that the call works once the library is installed.
const Hdf5Library& usual_hdf5(const std::string& source) {
  const std::scoped_lock lock(hdf5_mutex);
  static std::optional<Hdf5Library> loaded;
  if (loaded) return *loaded;
  std::string reason = "libhdf5.so: no such file";
  for (const std::string& name : hdf5_candidates()) {
    loaded = try_hdf5(name, reason);
    if (loaded) return *loaded;
  }
  fail_setup(
      source, " is an HDF5 file, but the HDF5 library did not load (", reason,
      ").\n  It was sought on the loader's path, in $CONDA_PREFIX/lib and in h5py's wheel.",
      "\n  Install hdf5-tools with apt, hdf5 with conda or h5py with pip, or put its folder ",
      "in LD_LIBRARY_PATH.");
}

const Hdf5Library& latest_hdf5(const std::string& source) {
  const std::scoped_lock lock(hdf5_mutex);
  static const Hdf5Library latest = [&] {
    Hdf5Library best = usual_hdf5(source);
    std::string ignored;
    for (const std::string& name : hdf5_candidates()) {
      // A parallel build would bring its MPI into a process that may have another.
      if (name.starts_with("libhdf5_openmpi") || name.starts_with("libhdf5_mpich")) continue;
      const std::optional<Hdf5Library> other = try_hdf5(name, ignored);
      if (other && other->release_number > best.release_number) best = *other;
    }
    return best;
  }();
  return latest;
}

Hdf5Session::Hdf5Session(const Hdf5Library& library, std::string source)
    : source_(std::move(source)), library_(library), lock_(hdf5_mutex) {
  library_.get_printer(Hdf5Library::defaults, &printer_, &printer_data_);
  library_.set_printer(Hdf5Library::defaults, nullptr, nullptr);
}

Hdf5Session::~Hdf5Session() {
  if (!lock_.owns_lock()) lock_.lock();
  for (; !owned_.empty(); owned_.pop_back()) library_.close(owned_.back());
  library_.set_printer(Hdf5Library::defaults, printer_, printer_data_);
}

std::vector<std::string> Hdf5Session::reasons() const {
  std::vector<std::string> found;
  library_.walk_complaints(
      Hdf5Library::defaults, 0,
      [](unsigned, const Hdf5Library::Complaint* complaint, void* all) {
        if (complaint->description == nullptr) return 0;
        static_cast<std::vector<std::string>*>(all)->emplace_back(complaint->description);
        return 0;
      },
      &found);
  return found;
}

bool Hdf5Session::failed_with(std::initializer_list<std::string_view> phrases) const {
  const std::string all = join(reasons(), "\n");
  return std::ranges::any_of(phrases,
                             [&](auto phrase) { return all.find(phrase) != std::string::npos; });
}

Hdf5Session::Id Hdf5Session::check(Id result) const {
  if (result >= 0) return result;
  const std::vector<std::string> all = reasons();
  for (const std::string& reason : all) {
    if (reason.find("is not registered") != std::string::npos) {
      fail_setup("cannot read ", source_, ": ", reason, ".\n  Put that filter's folder in ",
                 "HDF5_PLUGIN_PATH, or save the dataset with gzip or no compression.");
    }
    if (reason.find("unable to lock") != std::string::npos) {
      fail_setup("cannot read ", source_, ": ", reason, ".\n  Close it where it is being written. ",
                 "If the file system has no locks, set HDF5_USE_FILE_LOCKING=FALSE.");
    }
  }
  fail_value("HDF5 cannot read ", source_, ": ", all.empty() ? "no reason given" : all.front(),
             ".\n  It is damaged, or needs a later release of HDF5 than ",
             library_.release_number / 100, ".", library_.release_number % 100, ".");
}

}  // namespace einfold
