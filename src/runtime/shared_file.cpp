#include "runtime/shared_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/errors.h"
#include "store/formats.h"
#include "store/npy.h"

namespace einfold {
namespace {

std::string inode_of(const File& file) {
  struct stat status{};
  return fstat(file.descriptor(), &status) == 0 ? concat(status.st_dev, ":", status.st_ino) : "";
}

// An NFS client remembers a folder's entries, even missing ones, until the folder is opened again.
void refresh_folder_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(path, error) / "..";
  const File opened(open(folder.lexically_normal().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                    "");
}

// Collective. Processes on one node share its page cache.
bool has_separate_caches(Group& group, const File& file) {
  return group.node_count() > 1 && group.least(file.is_coherent() ? 1 : 0) == 0;
}

}  // namespace

void hand_over(Group& group, const File& file) {
  const bool is_needed = has_separate_caches(group, file);
  if (is_needed) file.flush();
  group.roll_call();
  if (is_needed) file.drop_cache();
}

File open_shared(const std::string& path, const std::string& shown) {
  refresh_folder_of(path);
  File file(open(path.c_str(), O_RDWR | O_CLOEXEC), shown);
  if (file.descriptor() >= 0) return file;
  fail_setup("cannot open ", shown, ", which rank 0 has begun to write: ", system_reason(),
             ".\n  Use a folder that all nodes share.");
}

SharedFile::SharedFile(Group& group, const std::string& path, DType dtype, const Shape& shape)
    : group_(group), path_(path) {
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
  hand_over(group_, *storage_.file);
  opened_.reset();
  if (pending_) pending_->prepare();
  group_.roll_call();
}

void SharedFile::commit() {
  prepare();
  if (pending_) pending_->commit();
  group_.roll_call();
  if (group_.node_count() > 1) refresh_folder_of(split_output_name(path_).file);
}

}  // namespace einfold
