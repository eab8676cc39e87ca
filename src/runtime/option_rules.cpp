#include "runtime/option_rules.h"

#include "base/errors.h"
#include "base/log.h"

namespace einfold {
namespace {

struct OptionRule {
  std::string_view name;
  bool (*is_set)(const Settings&);
  // For each Engine: '.' if it honours the option, 'w' if it warns, and 'r' if it refuses. For
  // compatibility, an option that an earlier release accepted must not become 'r'.
  std::string_view treatment;
};

using S = const Settings&;

// --precision and --overwrite only permit something, so exact work out of place honours them. A
// copy of an array may be a step of a product, for which the search's options and --dtype are
// meant.
constexpr auto option_rules = std::to_array<OptionRule>({
    {"precision", [](S s) { return s.allow_tf32; }, "w..."},
    {"search-seconds", [](S s) { return s.search.seconds.has_value(); }, "w.w."},
    {"search-trials", [](S s) { return s.search.trials.has_value(); }, "w.w."},
    {"seed", [](S s) { return s.search.seed != 0; }, "w.w."},
    {"max-intermediate", [](S s) { return s.search.max_intermediate.has_value(); }, "w.w."},
    {"dtype", [](S s) { return s.dtype.has_value(); }, "..w."},
    {"casting", [](S s) { return s.casting != Casting::safe; }, "..w."},
    {"slices", [](S s) { return s.slices.has_value(); }, "rrww"},
    {"checkpoint", [](S s) { return !s.checkpoint.empty(); }, ".rww"},
    {"strip-exponent", [](S s) { return s.strip_exponent; }, "rrww"},
    {"ranks", [](S s) { return s.forecast_ranks > 0; }, "..ww"},
    {"trace", [](S s) { return !s.trace_path.empty(); }, "..ww"},
});

}  // namespace

void check_options(const Settings& settings, Engine engine) {
  constexpr std::array names{"a factorization", "decompose", "elementwise work on arrays",
                             "elementwise work on arrays"};
  const auto column = static_cast<size_t>(engine);
  for (const auto& [name, is_set, treatment] : option_rules) {
    if (treatment[column] == '.' || !is_set(settings)) continue;
    if (treatment[column] == 'r') {
      fail_value("--", name, " is for contractions",
                 treatment[0] == '.' ? " and factorizations" : "", ". Leave it out of ",
                 names.at(column), ".");
    }
    warn(concat("--", name, " has no effect on ", names.at(column),
                ".\n  Give it only to the calls that it is for, such as einsum."));
  }
}

}  // namespace einfold
