// A checkpoint's state. Input that starts with its JSON is given a first line with the right
// digest.
#include "harness.h"
#include "run/checkpoint_file.h"
#include "run/digest.h"

void einfold::fuzz::parse(std::string_view input) {
  std::string content(input);
  if (input.starts_with('{')) {
    const std::string digest = digest_of_text(input.substr(0, input.find('\n')));
    content.insert(0, "einfold checkpoint 1 " + digest + "\n");
  }
  write_file("einfold.state", content);
  const CheckpointFile read = read_checkpoint(folder()).value();
  require(read.sums_offset <= count_of(content) && !format_checkpoint(read.state).empty());
}
