#include "launch.h"

#include <cstdlib>
#include <iostream>
#include <sstream>
#include <thread>

#include "arguments.h"
#include "einfold/ranks.hpp"

namespace einfold::cli {
namespace {

// A rank that failed to join waits this long before it prints its error. If rank 0 has the same
// error, the launcher ends the other ranks first, and the error appears only once.
constexpr std::chrono::seconds wait_for_rank_0{3};

std::optional<int> joined_rank;

}  // namespace

void run_on_ranks(std::vector<std::string> words,
                  const std::function<void(const std::vector<std::string>&)>& command) {
  Options options;
  if (const auto comm = Arguments(words).take_value("--comm")) {
    options.set("comm", *comm);
  } else if (Ranks::launched_as() && !Options::configured().values().contains("comm")) {
    options.set("comm", "world");
    words.insert(words.begin(), "--comm=world");
  }
  const Ranks ranks(options);
  joined_rank = ranks.rank();
  if (!is_printing_rank()) std::cout.rdbuf(new std::stringbuf);  // it lasts as long as the stream
  ranks.together([&] { command(words); });
}

bool is_printing_rank() { return joined_rank.value_or(0) == 0; }

void show_error(const std::string& text) {
  if (!joined_rank && Ranks::launched_as().value_or(0) > 0)
    std::this_thread::sleep_for(wait_for_rank_0);
  if (is_printing_rank()) std::cerr << "einfold: " + text + "\n";
}

}  // namespace einfold::cli
