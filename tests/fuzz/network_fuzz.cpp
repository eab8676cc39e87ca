// JSON, networks and saved plans. What is written must be read back.
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "einfold/error.hpp"
#include "expr/network.h"
#include "harness.h"

void einfold::fuzz::parse(std::string_view input) {
  const std::string dumped = format_json(parse_json(input, "input"));
  const Network network = parse_network(input, "input");
  const Expression expression = make_expression(network.subscripts, network.shapes);
  const Labels sliced = given_slices(network.subscripts, expression);
  std::vector<std::array<int, 2>> chain;
  for (int i = 1; i < count_of(network.shapes); ++i) {
    chain.push_back({i == 1 ? 0 : count_of(network.shapes) + i - 2, i});
  }
  try {
    parse_json(dumped, "dump");
    const std::string saved = format_saved_plan(expression, network.dtype, chain, sliced);
    require(parse_network(saved, "saved").shapes == network.shapes);
  } catch (const Error&) {
    require(false);
  }
}
