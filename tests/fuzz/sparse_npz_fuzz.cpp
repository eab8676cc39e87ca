// The members of a sparse .npz. They come without the zip archive, whose checksums would stop most
// inputs: each is its name, a colon, and its .npy file, and a tilde comes between two.
#include "base/text.h"
#include "harness.h"
#include "store/sparse/sparse_npz.h"

void einfold::fuzz::parse(std::string_view input) {
  const File file = File::open(write_file("members", input));
  NpzMembers members;
  Index at = 0;
  for (const std::string& part : split(input, '~')) {
    const size_t colon = part.find(':');
    const Index end = at + std::ssize(part);
    if (colon != std::string::npos) {
      const Index start = at + static_cast<Index>(colon) + 1;
      members.emplace(part.substr(0, colon),
                      NpzMember{{&file, "a member", start, end - start}, end - start});
    }
    at = end + 1;
  }
  if (const std::optional<FoundArray> array = find_sparse_npz("a.npz", members))
    sort_entries(*array->sparse);
}
