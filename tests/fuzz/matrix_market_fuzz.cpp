// Matrix Market, which the name's ending holds every input to.
#include "harness.h"

void einfold::fuzz::parse(std::string_view input) { read_array("a.mtx", input); }
