#include "store/pending_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "base/errors.h"

namespace einfold {
namespace {

namespace fs = std::filesystem;

constexpr mode_t new_file_mode = 0666;

std::string resolve(const std::string& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  // weakly_canonical() does not follow a dangling link. It does report a cycle of links.
  for (std::error_code absent; !error && fs::is_symlink(target, absent);) {
    target = fs::weakly_canonical(target.parent_path() / fs::read_symlink(target, error), error);
  }
  if (error) fail_value("cannot write '", path, "': ", error.message(), ".");
  if (fs::exists(target, error) && !fs::is_regular_file(target, error)) {
    fail_value("cannot write ", path, ": it exists and is not a regular file.");
  }
  if (!fs::is_directory(target.parent_path(), error)) {
    fail_value("cannot write ", path, ": the folder ", target.parent_path().string(),
               " does not exist.");
  }
  return target;
}

std::string descriptor_path(int descriptor) { return concat("/proc/self/fd/", descriptor); }

}  // namespace

PendingFile::PendingFile(const std::string& path)
    : target_(resolve(path)),
      temporary_(fs::path(target_).replace_filename(
          concat(".einfold-", getpid(), "-", std::random_device{}(), ".partial"))),
      file_(create(path)) {
  if (struct stat earlier{}; stat(target_.c_str(), &earlier) == 0) {
    fchmod(file_.descriptor(), earlier.st_mode & ACCESSPERMS);
  }
}

File PendingFile::create(const std::string& path) {
  const fs::path folder = fs::path(target_).parent_path();
  File unnamed(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, new_file_mode), path);
  if (unnamed.descriptor() >= 0 &&
      access(descriptor_path(unnamed.descriptor()).c_str(), F_OK) == 0) {
    return unnamed;
  }
  File named(open(temporary_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, new_file_mode), path);
  if (named.descriptor() < 0) fail_setup("cannot write ", path, ": ", system_reason(), ".");
  named_ = true;
  return named;
}

PendingFile::~PendingFile() {
  if (named_) unlink(temporary_.c_str());
}

const std::string& PendingFile::give_name() {
  named_ = named_ || linkat(AT_FDCWD, descriptor_path(file_.descriptor()).c_str(), AT_FDCWD,
                            temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!named_) fail_setup("cannot write ", file_.name(), ": ", system_reason(), ".");
  return temporary_;
}

void PendingFile::prepare() {
  file_.flush();
  give_name();
  prepared_ = true;
}

void PendingFile::commit() {
  if (!prepared_) prepare();
  if (rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_setup("cannot write ", file_.name(), ": ", system_reason(), ".");
  }
  named_ = false;
}

void write_text_file(const std::string& path, std::string_view text) {
  PendingFile pending(path);
  pending.file().write(text.data(), count_of(text), 0);
  pending.commit();
}

}  // namespace einfold
