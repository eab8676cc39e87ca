// FROSTT's lists of entries, which the name's ending holds every text to.
#include "harness.h"

void einfold::fuzz::parse(std::string_view input) { read_array("a.tns", input); }
