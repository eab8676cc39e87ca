// Files read and written at offsets, from any thread. Every error names the file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/sizes.h"

namespace einfold {

// The same for every name, descriptor and memory map of one file.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  bool operator==(const FileId&) const = default;
};

class File {
 public:
  // Does the reads and writes of a File from diverted().
  class Diversion {
   public:
    Diversion() = default;
    Diversion(const Diversion&) = delete;
    Diversion& operator=(const Diversion&) = delete;
    virtual ~Diversion() = default;
    virtual void read(void* target, Index bytes, Index offset) const = 0;
    virtual void write(const void* source, Index bytes, Index offset) = 0;
  };

  static File open(const std::string& path, bool writable = false);

  // A file in `folder` that has no name, and so cannot be left behind. `role` names it in errors.
  static File scratch(const std::string& folder, const std::string& role);

  // Closes the descriptor also if it throws, since it delegates before it copies the name.
  File(int descriptor, std::string_view name) : File(descriptor) { name_ = name; }
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  bool is_scratch() const { return maker_ != 0; }
  bool is_inherited() const;  // a scratch file, which this process got by fork()
  Index size() const { return status().size; }
  FileId id() const { return opened_.id; }  // of a file from open()
  Index free_space() const;  // of its file system, or size_limit if that does not tell

  void read(void* target, Index bytes, Index offset) const;
  void write(const void* source, Index bytes, Index offset) const;

  // Claims the space now, so that a full disk is found before the work and not after it.
  void reserve(Index bytes, Index offset = 0) const;
  void discard(Index bytes,
               Index offset) const noexcept;  // gives space back, where that is possible
  void flush() const;

  // Whether nodes see each other's writes at once. If not, as on NFS, the writer must flush(), and
  // then the reader must drop_cache().
  bool is_coherent() const;
  void drop_cache() const;

  // A handle of this file that has no descriptor. This one and `diversion` must outlive it.
  File diverted(Diversion& diversion) const;

  // Whether the size or the modification time differs from what open() or forget_changes() saw.
  bool has_changed() const;
  void forget_changes() { opened_ = status(); }
  [[noreturn]] void refuse_change() const;

  // A reader of a watched file calls check_unchanged() after each batch of reads. A writer sets the
  // time before it changes any data, so what passes the check is all from before the change.
  void watch() { is_watched_ = true; }
  void check_unchanged() const {
    if (is_watched_ && has_changed()) refuse_change();
  }

  // Whether the process has used half of `ulimit -n`. The other half is left to the caller.
  bool are_descriptors_scarce() const;

  // If descriptors are scarce, closes a file from open(), and opens it again for each access.
  void spare_descriptor();

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}

  struct Status {
    FileId id{};
    Index size = 0;
    Index modified = 0;  // in nanoseconds
  };

  Status status() const;
  File reopened() const;

  int descriptor_ = -1;
  int maker_ = 0;  // the process that made a scratch file
  std::string name_;
  Status opened_;
  bool is_writable_ = false;
  bool is_watched_ = false;
  std::string spared_path_;         // absolute, and empty unless the descriptor was spared
  const File* original_ = nullptr;  // both are null unless this is from diverted()
  Diversion* diversion_ = nullptr;
};

// Nothing unless the path leads to a regular file.
std::optional<FileId> file_at(const std::string& path);

// Whether both paths exist and lead to one file.
bool same_file(const std::string& first, const std::string& second);

// Whether writing a file at one path would replace that at the other, though neither need exist.
bool same_place(const std::string& first, const std::string& second);

// Throws if the file is too large to be read whole.
void check_text_size(const File& file);
std::string read_text_file(const std::string& path);

}  // namespace einfold
