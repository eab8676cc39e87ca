// The archives that save_npz writes in SciPy and in pydata's sparse: a member for each array of the
// format, which is COO, CSR, CSC, BSR, DIA or GCXS.
#pragma once

#include <map>
#include <string>

#include "store/array.h"
#include "store/byte_stream.h"

namespace einfold {

struct NpzMember {
  Section section;
  Index size;  // when unpacked
};
using NpzMembers = std::map<std::string, NpzMember, std::less<>>;  // by name, without ".npy"

bool is_sparse_member(std::string_view name);

// Nothing unless the members are those of a sparse array. Only headers and the shape are read.
std::optional<FoundArray> find_sparse_npz(const std::string& archive, NpzMembers members);

}  // namespace einfold
