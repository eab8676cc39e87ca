// What a fuzz target is: one function, which may refuse its input but must not crash.
#pragma once

#include <string>
#include <string_view>

namespace einfold {
struct SparseSource;
}

namespace einfold::fuzz {

// Each target defines it. An Error that blames the input is a pass; any other exception is a crash.
void parse(std::string_view input);

void require(bool condition);

// A folder of this process, and the path of a file there that now holds `content`.
const std::string& folder();
std::string write_file(std::string_view name, std::string_view content);

// Sorts in so little memory that a long list goes through files, and checks the order.
void sort_entries(const SparseSource& source);

// Finds the array in a file of that name and content, and decodes it unless it is large.
void read_array(std::string_view name, std::string_view content, const char* member = nullptr);

}  // namespace einfold::fuzz
