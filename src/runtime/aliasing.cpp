// Only /proc/self/maps tells which file an address maps, and reading it takes up to a millisecond.
// So cheaper tests rule out ordinary memory first.
#include "runtime/aliasing.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "runtime/packed.h"
#include "store/formats.h"

namespace einfold {
namespace {

// Past these sizes, asking the kernel costs less than comparing pages.
constexpr Index most_probed_operand_bytes = 128 * KiB;
constexpr Index most_probed_result_bytes = 32 * KiB;
constexpr Index probe_bytes = 64;

const void* const heap_at_start = sbrk(0);

bool is_in_heap(const void* address) {
  return std::less_equal{}(heap_at_start, address) && std::less<const void*>{}(address, sbrk(0));
}

// False where the kernel does not tell. It knows only of pages in memory, so the page is read
// first.
[[gnu::no_sanitize("thread")]] bool is_anonymous(const std::byte* address) {
  [[maybe_unused]] const std::byte first = *static_cast<const volatile std::byte*>(address);
  constexpr std::uint64_t present = std::uint64_t{1} << 63;
  constexpr std::uint64_t file_or_shared = std::uint64_t{1} << 61;
  const File pages(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC), "");
  std::uint64_t entry = 0;
  constexpr Index size = sizeof entry;
  const Index page = reinterpret_cast<Index>(address) / sysconf(_SC_PAGESIZE);
  return pread(pages.descriptor(), &entry, size, page * size) == size &&
         (entry & (present | file_or_shared)) == present;
}

}  // namespace

ByteRegion ByteRegion::of(const Storage& storage, const Reach& span) {
  if (storage.in_host_memory()) return at(storage.memory, span);
  if (storage.file == nullptr || storage.file->is_scratch()) return {};
  return {.file = storage.file->id()};
}

ByteRegion ByteRegion::of(const Tensor& tensor) {
  if (const PackedData* packed = packed_data_of(tensor)) return of(packed->data);
  if (tensor.place == Place::host) return at(tensor.data, byte_span(tensor));
  if (tensor.place != Place::file) return {};
  const Store* store = store_of(tensor);
  if (tensor.backing && store == nullptr) return of(tensor.backing->file, {});
  return {.file = file_at(split_array_name(store != nullptr ? store->identity : tensor.path).file)};
}

// Two maps of one file show the same bytes on some page, if not on those that a private map has
// changed. Another thread may be writing the gaps of a strided tensor, whose values do not matter.
[[gnu::no_sanitize("thread")]] bool Aliases::may_share_a_page(const ByteRegion& first,
                                                              const ByteRegion& second) {
  // In each region, a shared piece of a page starts at the start of a page or of either region.
  for (Index from = 0; from < first.bytes;
       from += least_page_bytes - offset_in_page(nullptr, first.memory + from)) {
    for (Index at = offset_in_page(second.memory, first.memory + from); at < second.bytes;
         at += least_page_bytes) {
      const Index length =
          std::min({probe_bytes, first.bytes - from, second.bytes - at,
                    least_page_bytes - offset_in_page(nullptr, second.memory + at)});
      Index same = 0;
      while (same < length && first.memory[from + same] == second.memory[at + same]) ++same;
      if (same == length) return true;
    }
  }
  return false;
}

bool Aliases::may_be_maps(const ByteRegion& other) const {
  if (written_.bytes == 0 || other.bytes == 0) return false;
  if (is_in_heap(written_.memory) || is_in_heap(other.memory)) return false;
  return written_.bytes > most_probed_result_bytes || other.bytes > most_probed_operand_bytes ||
         may_share_a_page(written_, other) || may_share_a_page(other, written_);
}

std::vector<Aliases::Mapping> Aliases::read_mappings() {
  std::vector<Mapping> mappings;
  std::ifstream table("/proc/self/maps");
  // A line is: begin-end permissions offset major:minor inode path
  for (std::string line; std::getline(table, line);) {
    const size_t path = line.find(" /");
    if (path == std::string::npos) continue;
    Mapping mapping{.addresses = {},
                    .offset = 0,
                    .is_shared = false,
                    .file = {},
                    .path = line.substr(path + 1)};
    std::string permissions;
    char mark = 0;
    unsigned major_number = 0;
    unsigned minor_number = 0;
    std::istringstream fields(line);
    fields.imbue(std::locale::classic());
    fields >> std::hex >> mapping.addresses.begin >> mark >> mapping.addresses.end >> permissions >>
        mapping.offset >> major_number >> mark >> minor_number >> std::dec >> mapping.file.inode;
    mapping.file.device = makedev(major_number, minor_number);
    mapping.is_shared = permissions.ends_with('s');
    if (fields) mappings.push_back(std::move(mapping));
  }
  return mappings;
}

std::vector<Aliases::FileRange> Aliases::ranges_of(const ByteRegion& region, bool is_written) {
  if (region.file) return {{*region.file, {0, size_limit}}};
  if (region.bytes == 0 || is_in_heap(region.memory)) return {};
  if (is_written && is_anonymous(region.memory)) return {};
  if (!mappings_) mappings_ = read_mappings();
  const auto begin = reinterpret_cast<Index>(region.memory);
  std::vector<FileRange> ranges;
  for (const auto& [addresses, offset, is_shared, listed, path] : *mappings_) {
    const Span common{std::max(begin, addresses.begin),
                      std::min(begin + region.bytes, addresses.end)};
    if (common.empty() || (is_written && !is_shared)) continue;
    // On overlayfs and btrfs the listed numbers are not those of stat(), so they serve only for a
    // deleted file. The offsets of a device, which may hold pinned memory, mean nothing.
    const std::optional<FileId> file = path.ends_with(" (deleted)") ? listed : file_at(path);
    const Index shift = offset - addresses.begin;
    if (file) ranges.push_back({*file, {common.begin + shift, common.end + shift}});
  }
  return ranges;
}

bool Aliases::share_a_file(const ByteRegion& other) {
  if (!written_ranges_) written_ranges_ = ranges_of(written_, true);
  if (written_ranges_->empty()) return false;
  return std::ranges::any_of(ranges_of(other, false), [&](const FileRange& read) {
    return std::ranges::any_of(*written_ranges_, [&](const FileRange& written) {
      return read.file == written.file && std::max(read.bytes.begin, written.bytes.begin) <
                                              std::min(read.bytes.end, written.bytes.end);
    });
  });
}

bool maps_file_of(const Tensor& result, const Tensor& other) {
  if (const PackedData* packed = packed_data_of(other)) return maps_file_of(result, packed->data);
  if (result.place != Place::host || store_of(other) != nullptr) return false;
  const bool overlaps = other.place == Place::host &&
                        spans_overlap(result.data, byte_span(result), other.data, byte_span(other));
  return !overlaps && Aliases(ByteRegion::of(result)).include(ByteRegion::of(other));
}

}  // namespace einfold
