#include "store/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/errors.h"

namespace einfold {
namespace {

constexpr Index max_text_bytes = 256 * MiB;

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

}  // namespace

File File::open(const std::string& path, bool writable) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  File file(::open(path.c_str(), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK), path);
  if (file.descriptor_ < 0) fail_value("cannot open ", path, ": ", system_reason(), ".");
  struct stat status{};
  if (fstat(file.descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    fail_value(path, " is not a regular file.");
  }
  return file;
}

File File::scratch(const std::string& folder, const std::string& role) {
  std::string path = folder + "/einfold-XXXXXX";
  File file(mkostemp(path.data(), O_CLOEXEC), concat(role, " in ", folder));
  if (file.descriptor_ < 0) {
    fail_setup("cannot create ", file.name_, ": ", system_reason(), ".",
               errno == EMFILE
                   ? "\n  Each array there takes one. Raise `ulimit -n`, or --host-memory."
                   : "");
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
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Index File::size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0)
    fail_setup("cannot read ", name_, ": ", system_reason(), ".");
  return status.st_size;
}

Index File::free_space() const {
  struct statvfs system{};
  if (fstatvfs(descriptor_, &system) != 0 || system.f_blocks == 0) return size_limit;
  const double bytes = static_cast<double>(system.f_bavail) * static_cast<double>(system.f_frsize);
  return static_cast<Index>(std::min<double>(bytes, size_limit));
}

void File::read(void* target, Index bytes, Index offset) const {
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
  for (Index done = 0; done < bytes;) {
    const Index put =
        pwrite(descriptor_, static_cast<const char*>(source) + done, bytes - done, offset + done);
    if (put < 0 && errno != EINTR) fail_to_write("write", name_);
    if (put > 0) done += put;
  }
}

void File::reserve(Index bytes) const {
  if (bytes == 0) return;
  const Index free = free_space();  // a claim that fails may keep what it got
  const std::string action = concat("reserve ", format_bytes(bytes), " for");
  const std::string detail = concat(" (", format_bytes(free), " are free)");
  if (fallocate(descriptor_, 0, 0, bytes) == 0) return;
  const bool unsupported = errno == EOPNOTSUPP || errno == ENOSYS || errno == EINTR;
  if (unsupported && ftruncate(descriptor_, bytes) == 0) return;
  fail_to_write(action, name_,
                errno == ENOSPC && free < size_limit ? std::string_view(detail) : "");
}

void File::flush() const {
  if (fdatasync(descriptor_) != 0) fail_to_write("write", name_);
}

bool same_place(const std::string& first, const std::string& second) {
  const auto resolved = [](const std::string& path) {
    std::error_code error;
    const auto place = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
    return error ? std::filesystem::path(path) : place;
  };
  return resolved(first) == resolved(second);
}

bool same_file(const std::string& first, const std::string& second) {
  std::error_code error;
  return std::filesystem::equivalent(first, second, error);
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
