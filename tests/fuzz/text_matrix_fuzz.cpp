// Text matrices, with the choice of format, the encodings and gzip.
#include "harness.h"

void einfold::fuzz::parse(std::string_view input) { read_array("a.csv", input); }
