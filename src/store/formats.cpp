#include "store/formats.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "store/hdf5_dataset.h"
#include "store/hdf5_output.h"
#include "store/matrix_market.h"
#include "store/npy.h"
#include "store/npz.h"
#include "store/sparse/frostt.h"
#include "store/text_matrix.h"
#include "store/text_reader.h"

namespace einfold {
namespace {

constexpr Index sniffed_bytes = 512;
constexpr size_t tar_magic_offset = 257;

bool has_suffix(std::string_view path, std::initializer_list<std::string_view> suffixes) {
  const std::string lowered = lowercase(path);
  return std::ranges::any_of(suffixes, [&](auto suffix) { return lowered.ends_with(suffix); });
}

bool names_hdf5(std::string_view path) { return has_suffix(path, {".h5", ".hdf5", ".hdf"}); }

bool names_container(std::string_view path) {
  return has_suffix(path, {".npz"}) || names_hdf5(path);
}

// A user block of 512 bytes, or of twice that and so on, may come first.
bool is_hdf5(const File& file) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1A\n";
  std::string found(signature.size(), '\0');
  const Index last = file.size() - count_of(found);
  for (Index at = 0; at <= last; at = std::max<Index>(512, 2 * at)) {
    file.read(found.data(), count_of(found), at);
    if (found == signature) return true;
  }
  return false;
}

void refuse_other_formats(const std::string& name, std::string_view start) {
  const bool is_old_pickle = start.starts_with("cnumpy") || start.starts_with("(lp0");
  if (is_old_pickle || (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5)) {
    fail_type(name, " holds pickled Python objects, which einfold never loads. Save the array ",
              "with numpy.save.");
  }
  if (start.starts_with("MATLAB 5")) {
    fail_value(
        name, " is a MAT-file from before -v7.3, which einfold does not read. Save the matrix ",
        "with writematrix, or with -v7.3, which is read transposed: its dimensions are reversed.");
  }
  using namespace std::string_view_literals;
  for (const auto& [magic, tool] : {std::pair{"1AY&SY"sv, "bzip2"},
                                    {"\xFD"
                                     "7zXZ"sv,
                                     "xz"},
                                    {"\x28\xB5\x2F\xFD"sv, "zstd"},
                                    {"\x04\x22\x4D\x18"sv, "lz4"}}) {
    // In bzip2, "BZh" and a digit come first.
    if (start.substr(start.starts_with("BZh") && start.size() > 3 ? 4 : 0).starts_with(magic))
      fail_value(name, " is compressed with ", tool, ", and einfold unpacks only gzip. Run `", tool,
                 " -d` on it first.");
  }
  if (start.size() > tar_magic_offset && start[tar_magic_offset - 1] == '\0' &&
      start.substr(tar_magic_offset).starts_with("ustar"))
    fail_value(name, " is a tar archive. Run `tar -xf` on it first.");
  if (start.size() > 3 && start.starts_with("CDF") && start[3] >= 1 && start[3] <= 5) {
    fail_value(name, " is a classic netCDF file, and only netCDF-4 is HDF5. Convert it with ",
               "`nccopy -k nc4`, or pass the variable as a store.");
  }
  if (has_suffix(name, {".npy"})) {
    fail_value(name, " is not a .npy file. Write the array with numpy.save.");
  }
  if (names_container(name)) {
    fail_value(name,
               " is not the .npz or HDF5 file that its name promises. Copy or write it again.");
  }
  const bool is_utf16 = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  if (!is_utf16 && start.find('\0') != std::string::npos) {
    fail_value(name, " is not a .npy, .npz or HDF5 file, and its null bytes show that it is not ",
               "text in UTF-8.\n  Write the array with numpy.save, or save the text as UTF-8.");
  }
}

bool is_matrix_market(const Section& section) {
  // Without its banner, a list of entries would pass for a matrix of three columns.
  if (has_suffix(section.name, {".mtx", ".mtx.gz"})) return true;
  for (TextReader reader(section); reader.next_line();) {
    const std::string_view line = trim(reader.ahead());
    if (is_matrix_market_banner(line)) return true;
    if (!line.empty() && !line.starts_with('%') && !line.starts_with("```")) break;
  }
  return false;
}

}  // namespace

ArrayName split_array_name(const std::string& path) {
  const auto exists = [](const std::string& name) { return access(name.c_str(), F_OK) == 0; };
  size_t colon = path.find(':');
  if (colon == std::string::npos || exists(path)) return {path};
  for (; colon != std::string::npos; colon = path.find(':', colon + 1)) {
    std::string file = path.substr(0, colon);
    if (exists(file + "/.") || !(exists(file) || names_container(file))) continue;
    if (colon + 1 == path.size()) return {std::move(file)};
    return {std::move(file), path.substr(colon + 1)};
  }
  return {path};
}

FoundArray find_array(const File& file, const std::optional<std::string>& member,
                      const ArrayLayout* expected) {
  Section section = Section::whole(file);
  std::string start = ByteStream(section).read(sniffed_bytes);
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6"))
    return find_npz_member(file, member);
  if (start.starts_with("\x1F\x8B")) {
    section.packing = Packing::gzip;
    start = ByteStream(section).read(sniffed_bytes);
  }
  const bool is_npy = start.starts_with(npy_magic);
  if (!is_npy && is_hdf5(file)) return find_hdf5_dataset(file, member);
  if (!is_npy) refuse_other_formats(file.name(), start);
  if (member) {
    fail_value(file.name(), " holds one array, which has no name. Leave out ':", *member, "'.");
  }
  if (is_npy) return find_npy(section);
  if (is_matrix_market(section)) return find_matrix_market(section);
  // Only the name tells a list of entries from a matrix.
  return has_suffix(file.name(), {".tns", ".tns.gz"}) ? find_frostt(section, expected)
                                                      : find_text_matrix(section, expected);
}

bool is_native_npy(const std::string& path) {
  const File file = File::open(path);
  return ByteStream(Section::whole(file)).read(count_of(npy_magic)) == npy_magic &&
         !read_npy_header(file).swapped;
}

ArrayName split_output_name(const std::string& path) {
  const ArrayName name = split_array_name(path);
  const std::string dataset = normal_hdf5_name(name.member.value_or(""));
  return names_hdf5(name.file) && !dataset.empty() ? ArrayName{name.file, dataset}
                                                   : ArrayName{path};
}

void check_output_name(const std::string& path) {
  if (split_output_name(path).member) return;
  const std::string file = split_array_name(path).file;
  if (names_hdf5(file)) {
    fail_value("cannot write ", path, ": the dataset needs a name, as in ", file, ":/result.");
  }
  if (names_container(file) ||
      has_suffix(path, {".mtx", ".tns", ".mat", ".csv", ".tsv", ".txt", ".gz"})) {
    fail_value("cannot write ", path,
               ": results are written only as .npy files and HDF5 datasets. ",
               "Give a name such as a.npy or a.h5:/result.");
  }
}

bool same_output(const std::string& first, const std::string& second) {
  const ArrayName one = split_output_name(first);
  const ArrayName other = split_output_name(second);
  return one.member == other.member && same_place(one.file, other.file);
}

}  // namespace einfold
