#include "store/hdf5_library.h"

#include <glob.h>
#include <link.h>
#include <pthread.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <optional>
#include <thread>

#include "base/errors.h"
#include "store/file.h"

namespace einfold {
namespace {

std::recursive_mutex hdf5_mutex;

// fork() waits until no thread is inside the library. The child cannot unlock the mutex, since its
// thread has another id.
[[maybe_unused]] const int hdf5_fork_handlers = pthread_atfork(
    [] { hdf5_mutex.lock(); }, [] { hdf5_mutex.unlock(); }, [] { std::construct_at(&hdf5_mutex); });

// The library takes the same lock. A file system that has none refuses it too.
bool is_lock_refused(const std::string& path, bool is_exclusive) {
  return flock(File::open(path, is_exclusive).descriptor(),
               (is_exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0;
}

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

std::string Hdf5Session::reason() const {
  std::string innermost;
  library_.walk_complaints(
      Hdf5Library::defaults, 0,
      [](unsigned, const Hdf5Library::Complaint* complaint, void* data) {
        auto& text = *static_cast<std::string*>(data);
        if (text.empty() && complaint->description != nullptr) text = complaint->description;
        return 0;
      },
      &innermost);
  return innermost.empty() ? "no reason given" : innermost;
}

Hdf5Session::Id Hdf5Session::check(Id result) const {
  if (result >= 0) return result;
  fail_value("HDF5 cannot ", verb_, " ", source_, ": ", reason(),
             ".\n  It is damaged, or needs a later release of HDF5 than ",
             library_.release_number / 100, ".", library_.release_number % 100, ".");
}

Hdf5Session::Id Hdf5Session::open(const std::string& path, Mode mode,
                                  std::chrono::seconds patience) {
  const bool writes = mode == Mode::write;
  verb_ = writes ? "write" : "read";
  const auto deadline = std::chrono::steady_clock::now() + patience;
  // A lock may have ended between the failure and the probe, so a failure without one must repeat.
  for (int unexplained = 0;;) {
    const Id file = library_.open_file(path.c_str(), writes ? 1 : 0, Hdf5Library::defaults);
    if (file >= 0) return own(file);
    if (!is_lock_refused(path, writes)) {
      if (++unexplained == 3) return check(file);
    } else if (std::chrono::steady_clock::now() < deadline) {
      unlocked([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); });
    } else {
      fail_setup("cannot ", verb_, " ", source_, ": ", reason(), ".\n  Close it where it is ",
                 writes ? "open" : "being written",
                 ". If the file system has no locks, set HDF5_USE_FILE_LOCKING=FALSE.");
    }
  }
}

std::string Hdf5Session::file_of(Id object) const {
  std::array<char, PATH_MAX> path{};
  check(library_.file_name(object, path.data(), path.size()));
  return path.data();
}

Hdf5Session::Id Hdf5Session::constant(const std::string& name) const {
  const void* found = dlsym(library_.library, (name + "_g").c_str());
  if (found == nullptr)
    fail_setup("cannot ", verb_, " ", source_, ": the HDF5 library lacks ", name, ".");
  return *static_cast<const Id*>(found);
}

}  // namespace einfold
