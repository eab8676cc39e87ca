#include "machine/settings.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "device/plugins.h"
#include "einfold/mpi_plugin.h"
#include "machine/option_values.h"

namespace einfold {
namespace {

constexpr int max_threads = 256;

struct OptionSpec {
  std::string_view name;
  std::string_view argument;  // empty for a switch
  std::string_view meaning;
  void (*apply)(Settings&, const OptionText&);
};

std::optional<Index> comm_in(const OptionText& text) {
  const std::string word = lowercase(trim(text.value));
  if (word == "none") return std::nullopt;
  if (word == "world") return EINFOLD_MPI_WORLD;
  if (word.empty() || word.find_first_not_of("-0123456789") != std::string::npos) {
    text.reject("world, none, or a communicator's number from MPI_Comm_c2f");
  }
  return text.integer(INT32_MIN, INT32_MAX);
}

constexpr auto specs = std::to_array<OptionSpec>({
    {"devices", "LIST", "auto, cpu, cuda, hip, cuda:0,2 or sim:N",
     [](Settings& s, const OptionText& text) { s.devices = text.devices(); }},
    {"device-memory", "SIZE", "budget for each GPU, such as 7500MiB, 8g, 80% or 8g,24g",
     [](Settings& s, const OptionText& text) {
       s.device_memories = text.memories();
       s.device_memory = s.device_memories.front();
       if (s.device_memories.size() == 1) s.device_memories.clear();
     }},
    {"host-memory", "SIZE", "budget for the host memory that einfold takes",
     [](Settings& s, const OptionText& text) { s.host_memory = text.memory(); }},
    {"scratch", "DIR", "folder for what fits neither budget",
     [](Settings& s, const OptionText& text) { s.scratch = text.value; }},
    {"threads", "N", "CPU threads",
     [](Settings& s, const OptionText& text) {
       s.threads = static_cast<int>(std::min<Index>(text.integer(1, 1 << 20), max_threads));
     }},
    {"precision", "WORD", "full, or tf32 for faster and less exact float32 on GPUs",
     [](Settings& s, const OptionText& text) {
       s.allow_tf32 = text.one_of({"full", "tf32"}) == 1;
     }},
    {"on-pin-failure", "WORD", "error, or warn to go on more slowly without pinned memory",
     [](Settings& s, const OptionText& text) {
       s.warn_on_pin_failure = text.one_of({"error", "warn"}) == 1;
     }},
    {"dtype", "TYPE", "the type to compute in; by default NumPy's promotion decides",
     [](Settings& s, const OptionText& text) { s.dtype = parse_dtype(text.value); }},
    {"casting", "RULE", "the casts allowed: no, equiv, safe, same_kind or unsafe",
     [](Settings& s, const OptionText& text) {
       s.casting =
           static_cast<Casting>(text.one_of({"no", "equiv", "safe", "same_kind", "unsafe"}));
     }},
    {"overwrite", "",
     "work in place where the result overlaps an input, which a failure then loses",
     [](Settings& s, const OptionText& text) { s.overwrite = text.truth(); }},
    {"search-seconds", "S", "time for planning; by default it follows the contraction's cost",
     [](Settings& s, const OptionText& text) { s.search.seconds = text.number(0); }},
    {"search-trials", "N", "a fixed effort for the path search, which makes it repeatable",
     [](Settings& s, const OptionText& text) { s.search.trials = text.integer(0, 1 << 30); }},
    {"seed", "N", "seed of the path search",
     [](Settings& s, const OptionText& text) { s.search.seed = text.natural(); }},
    {"max-intermediate", "N", "slice until no intermediate has more elements, such as 2^30",
     [](Settings& s, const OptionText& text) { s.search.max_intermediate = text.number(1); }},
    {"slices", "A:B", "sum only these of a saved plan's slices",
     [](Settings& s, const OptionText& text) { s.slices = text.span(); }},
    {"checkpoint", "DIR", "folder from which an interrupted run resumes",
     [](Settings& s, const OptionText& text) { s.checkpoint = text.value; }},
    {"strip-exponent", "", "give the result as a mantissa, and a power of ten apart",
     [](Settings& s, const OptionText& text) { s.strip_exponent = text.truth(); }},
    {"comm", "WORD", "world, to work with all ranks of the MPI job; or none",
     [](Settings& s, const OptionText& text) { s.comm = comm_in(text); }},
    {"ranks", "N", "plan for this many ranks, each with these devices and budgets",
     [](Settings& s, const OptionText& text) {
       s.forecast_ranks = static_cast<int>(text.integer(1, 1 << 16));
     }},
    {"report", "FILE", "write the run's report as JSON",
     [](Settings& s, const OptionText& text) { s.report_path = text.value; }},
    {"trace", "FILE", "write a timeline of the run, which Perfetto opens",
     [](Settings& s, const OptionText& text) { s.trace_path = text.value; }},
});

// Legate's flags are other spellings of ours.
constexpr std::array<std::string_view, 3> legate_names{"gpus", "fbmem", "sysmem"};

std::pair<std::string, std::string> translate_legate(const OptionText& text) {
  if (text.name != "gpus") {
    return {text.name == "fbmem" ? "device-memory" : "host-memory",
            concat(text.integer(0, size_limit / MiB), "MiB")};
  }
  std::vector<Index> ordinals;
  while (count_of(ordinals) < text.integer(0, 64)) ordinals.push_back(count_of(ordinals));
  return {"devices",
          ordinals.empty() ? "cpu" : concat(backend_name(gpu_place()), ":", join(ordinals, ","))};
}

std::string canonical_name(std::string_view name) {
  std::string canonical(name.starts_with("--") ? name.substr(2) : name);
  std::ranges::replace(canonical, '_', '-');
  return canonical;
}

bool is_legate(std::string_view name) { return std::ranges::count(legate_names, name) > 0; }

const OptionSpec& find_spec(std::string_view name) {
  const auto* found = std::ranges::find(specs, name, &OptionSpec::name);
  if (found != specs.end()) return *found;
  std::vector<std::string_view> names(legate_names.begin(), legate_names.end());
  for (const OptionSpec& spec : specs) names.push_back(spec.name);
  const std::string_view guess = nearest(name, names);
  throw UnknownOptionError(concat("there is no option --", name, ".",
                                  !guess.empty() ? concat(" Did you mean --", guess, "?")
                                                 : " The commonest are --devices, --device-memory, "
                                                   "--host-memory, --scratch and --threads."));
}

std::string_view config_variable() {
  const char* text = std::getenv("EINFOLD_CONFIG");
  return text == nullptr ? "" : text;
}

// Splits at blanks, as a shell does, except between quotes.
std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char letter : without_byte_order_mark(text)) {
    if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    } else if (quote == 0 && trim({&letter, 1}).empty()) {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) fail_value("a quote is not closed.");
  std::erase(words, "");
  return words;
}

}  // namespace

Options Options::configured() {
  Options options;
  try {
    const std::vector<std::string> rest = options.parse(split_words(config_variable()));
    if (!rest.empty()) {
      fail_value("'", rest.front(), "' is not a flag. Put quotes around a value with spaces.");
    }
    for (const char* name : {"slices", "strip-exponent"}) {
      if (!options.values().contains(name)) continue;
      fail_value("--", name, " would change what every result means. Give it to the call.");
    }
  } catch (const Error& error) {
    throw Error(error.status(), concat("in EINFOLD_CONFIG, ", error.what()));
  }
  return options;
}

Options::Options(std::initializer_list<std::pair<std::string_view, std::string_view>> values) {
  for (const auto& [name, value] : values) set(name, value);
}

Options& Options::set(std::string_view name, std::string_view value) {
  const std::string canonical = canonical_name(name);
  if (is_legate(canonical)) {
    const auto [our_name, our_value] = translate_legate({canonical, value});
    return set(our_name, our_value);
  }
  Settings trial;
  find_spec(canonical).apply(trial, {canonical, value});
  values_[canonical] = value;
  return *this;
}

std::vector<std::string> Options::parse(std::span<const std::string> words) {
  std::vector<std::string> rest;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const size_t equals = word.find('=');
    const std::string name = canonical_name(word.substr(0, equals));
    if (!word.starts_with("--")) {
      rest.push_back(word);
    } else if (equals != std::string::npos) {
      set(name, word.substr(equals + 1));
    } else if (!is_legate(name) && find_spec(name).argument.empty()) {
      set(name, "true");
    } else if (++i < words.size()) {
      set(name, words[i]);
    } else {
      fail_value(word, " needs a value.");
    }
  }
  return rest;
}

std::string Options::help() {
  std::string text;
  for (const OptionSpec& spec : specs) {
    std::string usage = concat("  --", spec.name, " ", spec.argument);
    usage.resize(26, ' ');
    text += concat(usage, spec.meaning, "\n");
  }
  return text;
}

std::shared_ptr<const Settings> resolve_settings(const Options& options) {
  thread_local std::string key;
  thread_local std::array<std::shared_ptr<const Settings>, 4> recent;  // the latest first
  key.assign(config_variable()).push_back('\0');
  for (const auto& [name, value] : options.values()) {
    key.append(name).append("=").append(value).push_back('\0');
  }
  for (const auto& known : recent) {
    if (known && known->key == key) return known;
  }

  Settings settings;
  for (const Options& layer : {Options::configured(), options}) {
    for (const auto& [name, value] : layer.values()) find_spec(name).apply(settings, {name, value});
  }
  // A run that is killed while it overwrites an input could not be resumed.
  if (!settings.checkpoint.empty()) settings.overwrite = false;
  settings.options = options;
  settings.key = key;
  std::shift_right(recent.begin(), recent.end(), 1);
  return recent.front() = std::make_shared<const Settings>(std::move(settings));
}

}  // namespace einfold
