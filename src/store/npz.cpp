// Only the zip directory is read here, with the offsets of PKWARE's APPNOTE. A zip library would
// not tell where a stored member lies, and that is what lets it be read in tiles.
#include "store/npz.h"

#include <algorithm>

#include "base/errors.h"
#include "store/choices.h"
#include "store/npy.h"
#include "store/sparse/sparse_npz.h"

namespace einfold {
namespace {

constexpr Index end_record_bytes = 22;
constexpr Index locator_bytes = 20;
constexpr Index zip64_end_bytes = 56;
constexpr Index entry_bytes = 46;
constexpr Index local_header_bytes = 30;
constexpr Index longest_comment = 0xFFFF;
constexpr Index see_zip64 = 0xFFFFFFFF;
constexpr Index stored_method = 0;
constexpr Index deflate_method = 8;

// Reads an unsigned integer, and clamps it to size_limit.
Index little_endian(std::string_view record, size_t at, size_t width) {
  std::uint64_t value = 0;
  for (size_t i = width; i > 0; --i) {
    value = (value << 8) | static_cast<unsigned char>(record[at + i - 1]);
  }
  return static_cast<Index>(std::min<std::uint64_t>(value, size_limit));
}

struct ZipEntry {
  std::string name;
  bool encrypted;
  Index method;
  std::uint32_t crc;
  Index packed_size;
  Index size;
  Index header_offset;
};

class ZipArchive {
 public:
  explicit ZipArchive(const File& file)
      : file_(file), size_(file.size()), directory_(find_directory()) {}

  std::optional<ZipEntry> next() {
    const std::string record = directory_.read(entry_bytes);
    if (record.empty()) return std::nullopt;
    if (count_of(record) < entry_bytes || !record.starts_with("PK\1\2")) {
      damaged("its directory has a bad entry");
    }
    const auto field = [&](size_t at, size_t width) { return little_endian(record, at, width); };
    ZipEntry entry{.name = directory_.read(field(28, 2)),
                   .encrypted = field(8, 2) % 2 == 1,
                   .method = field(10, 2),
                   .crc = static_cast<std::uint32_t>(field(16, 4)),
                   .packed_size = field(20, 4),
                   .size = field(24, 4),
                   .header_offset = field(42, 4)};
    read_zip64_fields(directory_.read(field(30, 2)), entry);
    directory_.read(field(32, 2));  // a comment
    return entry;
  }

  Section section_of(const ZipEntry& entry, const std::string& name) const {
    if (entry.encrypted) fail_value(name, " is encrypted. Unzip it first.");
    if (entry.method != stored_method && entry.method != deflate_method) {
      fail_value(name, " is compressed by zip's method ", entry.method,
                 ", which einfold lacks. Save it with numpy.savez or numpy.savez_compressed.");
    }
    const std::string header = record_at(entry.header_offset, local_header_bytes, "PK\3\4");
    const Index offset = entry.header_offset + local_header_bytes + little_endian(header, 26, 2) +
                         little_endian(header, 28, 2);
    if (offset + entry.packed_size > size_) damaged("a member runs past its end");
    const Packing packing = entry.method == stored_method ? Packing::plain : Packing::deflate;
    return {&file_, name, offset, entry.packed_size, packing, entry.crc};
  }

 private:
  [[noreturn]] void damaged(std::string_view how) const {
    fail_value(file_.name(), " is a damaged or truncated zip archive: ", how,
               ". Copy or write it again.");
  }

  std::string record_at(Index offset, Index bytes, std::string_view signature) const {
    std::string record(bytes, '\0');
    if (offset + bytes > size_) damaged("a record lies past its end");
    file_.read(record.data(), bytes, offset);
    if (!record.starts_with(signature)) damaged("a record is not where its directory says");
    return record;
  }

  Section find_directory() const {
    const Index tail_size = std::min(size_, locator_bytes + end_record_bytes + longest_comment);
    const std::string tail = record_at(size_ - tail_size, tail_size, "");
    const size_t end = tail_size < end_record_bytes
                           ? std::string::npos
                           : tail.rfind("PK\5\6", tail_size - end_record_bytes);
    if (end == std::string::npos) damaged("the directory at its end is missing");
    Section found{&file_, file_.name(), little_endian(tail, end + 16, 4),
                  little_endian(tail, end + 12, 4)};
    if (end >= locator_bytes && tail.compare(end - locator_bytes, 4, "PK\6\7") == 0) {
      const std::string record =
          record_at(little_endian(tail, end - locator_bytes + 8, 8), zip64_end_bytes, "PK\6\6");
      found.size = little_endian(record, 40, 8);
      found.offset = little_endian(record, 48, 8);
    }
    if (found.offset + found.size > size_) damaged("its directory runs past its end");
    return found;
  }

  void read_zip64_fields(std::string_view extra, ZipEntry& entry) const {
    while (extra.size() >= 4) {
      std::string_view fields = extra.substr(4, little_endian(extra, 2, 2));
      const bool is_zip64 = little_endian(extra, 0, 2) == 1;
      extra.remove_prefix(4 + fields.size());
      for (Index* value : {&entry.size, &entry.packed_size, &entry.header_offset}) {
        if (!is_zip64 || *value != see_zip64) continue;
        if (fields.size() < 8) damaged("a zip64 field is missing");
        *value = little_endian(fields, 0, 8);
        fields.remove_prefix(8);
      }
    }
  }

  const File& file_;
  Index size_;
  ByteStream directory_;
};

void refuse_other_archives(const File& file, std::string_view member) {
  if (member == "[Content_Types].xml" || member == "content.xml") {
    fail_value(file.name(), " is an office document. Save the sheet as CSV.");
  }
  if (member.ends_with("/data.pkl")) {
    fail_type(file.name(), " holds pickled objects, as torch.save writes them, which einfold ",
              "never loads. Save the array with numpy.save.");
  }
}

}  // namespace

FoundArray find_npz_member(const File& file, const std::optional<std::string>& name) {
  ZipArchive archive(file);
  Choices arrays;
  std::optional<ZipEntry> chosen;
  NpzMembers parts;
  while (std::optional<ZipEntry> entry = archive.next()) {
    const std::string_view full = entry->name;
    const bool is_array = full.ends_with(".npy") && !full.starts_with("__MACOSX/");
    const std::string_view key = full.substr(0, full.size() - (is_array ? 4 : 0));
    if (is_array) arrays.add(key);
    if (!name) refuse_other_archives(file, full);
    if (!name && is_array && is_sparse_member(key)) {
      parts.insert_or_assign(
          std::string(key),
          NpzMember{archive.section_of(*entry, concat(file.name(), ":", key)), entry->size});
    }
    // Of two with one name the later counts, as it does for NumPy.
    if (name ? key == *name || full == *name : is_array) chosen = std::move(entry);
  }
  if (std::optional<FoundArray> sparse = find_sparse_npz(file.name(), std::move(parts)))
    return std::move(*sparse);
  if (!chosen && arrays.count() == 0)
    fail_value(file.name(),
               " holds no array: it is a zip archive without a .npy file. If it holds text, unzip "
               "it first.");
  if (!chosen || (!name && arrays.count() > 1)) arrays.refuse(file.name(), name, "array");
  const std::string shown = name ? concat(file.name(), ":", *name) : file.name();
  return find_npy(archive.section_of(*chosen, shown), chosen->size);
}

}  // namespace einfold
