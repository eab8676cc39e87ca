#include "harness.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>

#include "base/errors.h"
#include "store/formats.h"
#include "store/hdf5_dataset.h"
#include "store/sparse/sparse_array.h"

// That parser is the library's, and not ours to fuzz.
einfold::FoundArray einfold::find_hdf5_dataset(const File&, const std::optional<std::string>&) {
  fail_value("HDF5 is left out.");
}

namespace einfold::fuzz {

void require(bool condition) {
  if (!condition) std::abort();
}

const std::string& folder() {
  struct Folder {
    std::string path = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    Folder() { require(mkdtemp(path.append("/einfold-fuzz-XXXXXX").data()) != nullptr); }
    ~Folder() { std::filesystem::remove_all(path); }
  };
  static const Folder made;
  return made.path;
}

std::string write_file(std::string_view name, std::string_view content) {
  std::string path = concat(folder(), "/", name);
  File(open(path.c_str(), O_CREAT | O_TRUNC | O_WRONLY, 0600), path)
      .write(content.data(), count_of(content), 0);
  return path;
}

void sort_entries(const SparseSource& source) {
  std::array<SparseArray::Word, 48> memory{};
  const SparseArray array(source, source.layout.strides(), memory, {folder()});
  const Index elements = source.layout.bytes(source.name) / size_of(source.layout.dtype);
  SparseArray::Cursor cursor(array);
  Index count = 0;
  for (const Index* entry = cursor.seek(0); entry != nullptr; entry = cursor.seek(*entry + 1))
    require(*entry < elements && ++count <= source.entries);
  require(count == array.size());
}

void read_array(std::string_view name, std::string_view content, const char* member) {
  const File file = File::open(write_file(name, content));
  const FoundArray array =
      find_array(file, member == nullptr ? std::nullopt : std::optional<std::string>(member));
  const Index bytes = array.layout.bytes(name);
  require(array.layout.strides().size() == array.layout.shape.size());
  if (array.sparse) return sort_entries(*array.sparse);
  if (array.verify) array.verify();
  if (!array.decode) return require(array.layout.data_offset + bytes <= count_of(content));
  if (bytes > MiB) return;
  const File decoded(memfd_create("decoded", 0), "decoded");
  require(ftruncate(decoded.descriptor(), bytes) == 0);
  array.decode({decoded, 0, bytes, {}});
  require(decoded.size() == bytes);
}

}  // namespace einfold::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  try {
    einfold::fuzz::parse({reinterpret_cast<const char*>(data), size});
  } catch (const einfold::Error& error) {
    if (error.status() != EINFOLD_ERROR_VALUE && error.status() != EINFOLD_ERROR_TYPE) throw;
  }
  return 0;
}
