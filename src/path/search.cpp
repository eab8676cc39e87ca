#include "path/search.h"

#include "path/greedy.h"
#include "path/optimal.h"

namespace einfold {

Tree quick_tree(const Expression& expression) {
  if (std::optional<Tree> optimal = optimal_tree(expression)) return *optimal;
  return greedy_tree(expression);
}

}  // namespace einfold
