// .npy headers, and the zip directory of a .npz. The input's length decides if a member is named.
#include "harness.h"

void einfold::fuzz::parse(std::string_view input) {
  const bool is_zip = input.starts_with("PK");
  read_array("a.npy", input, is_zip && input.size() % 4 != 0 ? "a" : nullptr);
}
