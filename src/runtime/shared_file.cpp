#include "runtime/shared_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/errors.h"
#include "store/formats.h"
#include "store/npy.h"

namespace einfold {
namespace {

std::string inode_of(const File& file) {
  struct stat status{};
  return fstat(file.descriptor(), &status) == 0 ? concat(status.st_dev, ":", status.st_ino) : "";
}

}  // namespace

File open_shared(const std::string& path, const std::string& shown) {
  File file(open(path.c_str(), O_RDWR | O_CLOEXEC), shown);
  if (file.descriptor() >= 0) return file;
  fail_setup("cannot open ", shown, ", which rank 0 has begun to write: ", system_reason(),
             ".\n  Use a folder that all nodes share.");
}

SharedFile::SharedFile(Group& group, const std::string& path, DType dtype, const Shape& shape)
    : group_(group) {
  if (group.rank() == 0) pending_.emplace(path, dtype, shape);
  const Index data_offset = group.largest(pending_ ? pending_->data_offset() : 0);
  if (group.size() > 1 && (group.node_count() > 1 || !open_unnamed(path))) {
    const std::string name = group.broadcast_text(pending_ ? pending_->give_name() : "", 0);
    if (!pending_) opened_ = open_shared(name, path);
  }
  storage_ = Storage::in(pending_ ? pending_->file() : opened_.value(), data_offset);
  group.roll_call();
}

// On one node, ranks open rank 0's unnamed file through /proc, so a crash leaves no file behind.
bool SharedFile::open_unnamed(const std::string& path) {
  const std::string link = group_.broadcast_text(
      pending_ ? concat("/proc/", getpid(), "/fd/", pending_->file().descriptor()) : "", 0);
  const std::string inode = group_.broadcast_text(pending_ ? inode_of(pending_->file()) : "", 0);
  if (pending_) return group_.least(1) == 1;
  // Compare inodes: in another PID namespace, rank 0's PID may belong to a different process.
  const File found(open(link.c_str(), O_PATH | O_CLOEXEC), path);
  const bool is_it = !inode.empty() && inode_of(found) == inode;
  opened_.emplace(is_it ? open(link.c_str(), O_RDWR | O_CLOEXEC) : -1, path);
  return group_.least(opened_->descriptor() >= 0 ? 1 : 0) == 1;
}

void SharedFile::prepare() {
  if (std::exchange(is_prepared_, true)) return;
  if (opened_) opened_->flush();
  opened_.reset();
  group_.roll_call();
  if (pending_) pending_->prepare();
  group_.roll_call();
}

void SharedFile::commit() {
  prepare();
  if (pending_) pending_->commit();
  group_.roll_call();
}

}  // namespace einfold
