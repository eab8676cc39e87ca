// Files read and written at offsets, from any thread. Every error names the file.
#pragma once

#include <string>
#include <utility>

#include "base/sizes.h"

namespace einfold {

class File {
 public:
  static File open(const std::string& path, bool writable = false);

  // A file in `folder` that has no name, and so cannot be left behind. `role` names it in errors.
  static File scratch(const std::string& folder, const std::string& role);

  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)),
        maker_(other.maker_),
        name_(std::move(other.name_)) {}
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_; }
  bool is_scratch() const { return maker_ != 0; }
  bool is_inherited() const;  // a scratch file, which this process got by fork()
  Index size() const;
  Index free_space() const;  // of its file system, or size_limit if that does not tell

  void read(void* target, Index bytes, Index offset) const;
  void write(const void* source, Index bytes, Index offset) const;

  // Claims the space now, so that a full disk is found before the work and not after it.
  void reserve(Index bytes) const;
  void flush() const;

 private:
  int descriptor_;
  int maker_ = 0;  // the process that made a scratch file
  std::string name_;
};

// Whether both paths exist and lead to one file.
bool same_file(const std::string& first, const std::string& second);

// Whether writing a file at one path would replace that at the other, though neither need exist.
bool same_place(const std::string& first, const std::string& second);

// Throws if the file is too large to be read whole.
void check_text_size(const File& file);
std::string read_text_file(const std::string& path);

}  // namespace einfold
