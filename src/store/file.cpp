#include "store/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/errors.h"

namespace einfold {
namespace {

constexpr Index max_text_bytes = 256 * MiB;

// The f_type of file systems whose clients lock what they cache.
constexpr Index lustre_type = 0x0BD00BD0;
constexpr Index gpfs_type = 0x47504653;

// Reads errno, so it must be called right after the failure.
[[noreturn]] void fail_to_write(std::string_view action, const std::string& name,
                                std::string_view detail = "") {
  const int code = errno;
  std::string_view remedy;
  if (code == ENOSPC || code == EDQUOT)
    remedy = "\n  Free some space there, or choose another folder.";
  if (code == EFBIG)
    remedy = "\n  Raise the limit on file size (ulimit -f), or choose another folder.";
  fail_setup("cannot ", action, " ", name, ": ", system_reason(code), detail, ".", remedy);
}

void check_descriptor_limit(const std::string& name) {
  if (errno != EMFILE && errno != ENFILE) return;
  fail_setup("cannot open ", name, ": ", system_reason(),
             ".\n  Close some of the process's files, or raise `ulimit -n`.");
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
int open_existing(const std::string& path, bool writable) {
  const int descriptor =
      open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) check_descriptor_limit(path);
  return descriptor;
}

}  // namespace

File File::open(const std::string& path, bool writable) {
  File file(open_existing(path, writable), path);
  if (file.descriptor_ < 0) fail_value("cannot open ", path, ": ", system_reason(), ".");
  struct stat status{};
  if (fstat(file.descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    fail_value(path, " is not a regular file.");
  }
  file.opened_ = file.status();
  file.is_writable_ = writable;
  return file;
}

File File::scratch(const std::string& folder, const std::string& role) {
  std::string path = folder + "/einfold-XXXXXX";
  const std::string name = concat(role, " in ", folder);
  File file(mkostemp(path.data(), O_CLOEXEC), name);
  if (file.descriptor_ < 0) {
    check_descriptor_limit(file.name_);
    fail_setup("cannot create ", file.name_, ": ", system_reason(), ".");
  }
  unlink(path.c_str());
  file.maker_ = getpid();
  return file;
}

bool File::is_inherited() const { return is_scratch() && maker_ != getpid(); }

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(maker_, other.maker_);
  std::swap(name_, other.name_);
  std::swap(opened_, other.opened_);
  std::swap(is_writable_, other.is_writable_);
  std::swap(is_watched_, other.is_watched_);
  std::swap(spared_path_, other.spared_path_);
  std::swap(original_, other.original_);
  std::swap(diversion_, other.diversion_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File::Status File::status() const {
  if (original_ != nullptr) return original_->status();
  if (!spared_path_.empty()) return reopened().opened_;
  struct stat status{};
  if (fstat(descriptor_, &status) != 0)
    fail_setup("cannot read ", name_, ": ", system_reason(), ".");
  return {{status.st_dev, status.st_ino},
          status.st_size,
          (status.st_mtim.tv_sec * Index{1'000'000'000}) + status.st_mtim.tv_nsec};
}

bool File::has_changed() const {
  const Status now = status();
  return now.size != opened_.size || now.modified != opened_.modified;
}

void File::refuse_change() const {
  const Index now = size();
  fail_setup(name_, now < opened_.size ? concat(" shrank to ", now, " bytes") : " was changed",
             " while it was read. Run again once nothing else writes to it.");
}

// A new descriptor has the lowest free number.
bool File::are_descriptors_scarce() const {
  const File next(fcntl(descriptor_, F_DUPFD_CLOEXEC, 0), "");
  rlimit limit{};
  return next.descriptor_ < 0 || (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
                                  std::cmp_greater(next.descriptor_, limit.rlim_cur / 2));
}

void File::spare_descriptor() {
  if (!spared_path_.empty() || !are_descriptors_scarce()) return;
  std::error_code error;
  spared_path_ = std::filesystem::canonical(name_, error);
  if (!spared_path_.empty()) close(std::exchange(descriptor_, -1));
}

File File::reopened() const {
  File file(open_existing(spared_path_, is_writable_), name_);
  if (file.descriptor_ >= 0) file.opened_ = file.status();
  if (file.id() == id()) return file;
  fail_setup(name_, " was replaced or removed while it was in use, and there were too many files ",
             "to keep it open.\n  Leave it in place, or raise `ulimit -n`.");
}

Index File::free_space() const {
  struct statvfs system{};
  if (fstatvfs(descriptor_, &system) != 0 || system.f_blocks == 0) return size_limit;
  const double bytes = static_cast<double>(system.f_bavail) * static_cast<double>(system.f_frsize);
  return static_cast<Index>(std::min<double>(bytes, size_limit));
}

void File::read(void* target, Index bytes, Index offset) const {
  if (diversion_ != nullptr) return diversion_->read(target, bytes, offset);
  if (!spared_path_.empty()) return reopened().read(target, bytes, offset);
  for (Index done = 0; done < bytes;) {
    const Index got =
        pread(descriptor_, static_cast<char*>(target) + done, bytes - done, offset + done);
    if (got == 0) {
      fail_setup(name_, " shrank to ", size(), " bytes while it was read. Run again once nothing ",
                 "else writes to it.");
    }
    if (got < 0 && errno != EINTR) fail_setup("cannot read ", name_, ": ", system_reason(), ".");
    if (got > 0) done += got;
  }
}

void File::write(const void* source, Index bytes, Index offset) const {
  if (diversion_ != nullptr) return diversion_->write(source, bytes, offset);
  if (!spared_path_.empty()) return reopened().write(source, bytes, offset);
  for (Index done = 0; done < bytes;) {
    const Index put =
        pwrite(descriptor_, static_cast<const char*>(source) + done, bytes - done, offset + done);
    if (put < 0 && errno != EINTR) fail_to_write("write", name_);
    if (put > 0) done += put;
  }
}

void File::reserve(Index bytes, Index offset) const {
  if (bytes == 0) return;
  const Index free = free_space();  // a claim that fails may keep what it got
  const std::string action = concat("reserve ", format_bytes(bytes), " for");
  const std::string detail = concat(" (", format_bytes(free), " are free)");
  if (fallocate(descriptor_, 0, offset, bytes) == 0) return;
  const bool unsupported = errno == EOPNOTSUPP || errno == ENOSYS || errno == EINTR;
  if (unsupported && ftruncate(descriptor_, std::max(size(), offset + bytes)) == 0) return;
  fail_to_write(action, name_,
                errno == ENOSPC && free < size_limit ? std::string_view(detail) : "");
}

void File::discard(Index bytes, Index offset) const noexcept {
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes);
}

void File::flush() const {
  if (!spared_path_.empty()) return reopened().flush();
  if (fdatasync(descriptor_) != 0) fail_to_write("write", name_);
}

bool File::is_coherent() const {
  if (!spared_path_.empty()) return reopened().is_coherent();
  struct statfs system{};
  return fstatfs(descriptor_, &system) == 0 &&
         (system.f_type == lustre_type || system.f_type == gpfs_type);
}

void File::drop_cache() const {
  if (!spared_path_.empty()) return reopened().drop_cache();
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

File File::diverted(Diversion& diversion) const {
  File handle(-1, name_);
  handle.opened_ = opened_;
  handle.original_ = this;
  handle.diversion_ = &diversion;
  return handle;
}

bool same_place(const std::string& first, const std::string& second) {
  const auto resolved = [](const std::string& path) {
    std::error_code error;
    const auto place = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
    return error ? std::filesystem::path(path) : place;
  };
  return resolved(first) == resolved(second);
}

std::optional<FileId> file_at(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

bool same_file(const std::string& first, const std::string& second) {
  const std::optional<FileId> file = file_at(first);
  return file && file == file_at(second);
}

void check_text_size(const File& file) {
  if (file.size() <= max_text_bytes) return;
  fail_value(file.name(), " has ", format_bytes(file.size()),
             "; the limit for a network or plan is ", format_bytes(max_text_bytes), ".");
}

std::string read_text_file(const std::string& path) {
  const File file = File::open(path);
  check_text_size(file);
  std::string text(file.size(), '\0');
  file.read(text.data(), count_of(text), 0);
  return text;
}

}  // namespace einfold
