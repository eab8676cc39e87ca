#include "ranks.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "einfold/error.hpp"
#include "einfold/ranks.hpp"
#include "gil.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using Extents = std::vector<std::int64_t>;

// `work` returns None, or its error's status, text, and bytes needed and available.
void run_together(const Ranks& ranks, const nb::callable& work) {
  using Failure = std::tuple<int, nb::bytes, std::int64_t, std::int64_t>;
  const WithoutGil unlocked;
  ranks.together([&] {
    const WithGil gil;
    const auto failure = nb::cast<std::optional<Failure>>(work());
    if (!failure) return;
    const auto& [status, bytes, needed, available] = *failure;
    const std::string text(bytes.c_str(), bytes.size());
    if (status == EINFOLD_ERROR_BUDGET) throw BudgetError(text, needed, available);
    throw Error(static_cast<einfold_status>(status), text);
  });
}

}  // namespace

void bind_ranks(nb::module_& module) {
  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<Ranks>(module, "Ranks")
      .def(nb::init<const Options&>(), unlocked)
      .def("rank", &Ranks::rank)
      .def("size", &Ranks::size)
      .def("together", run_together)
      .def(
          "stack",
          [](const Ranks& ranks, const Extents& shape, int axis) {
            const Tensor block = ranks.stack({.shape = shape}, axis);
            return std::pair(block.whole_shape, block.origin);
          },
          unlocked)
      .def("block_of", [](const Ranks& ranks, const Extents& shape) {
        const Tensor block = ranks.block_of(shape, DType::boolean);
        return std::pair(block.shape, block.origin);
      });
}

}  // namespace einfold::python
