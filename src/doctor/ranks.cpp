// The launcher, MPI, and what each rank has.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <thread>

#include "base/errors.h"
#include "base/parallel.h"
#include "base/trace_log.h"
#include "device/locked_memory.h"
#include "device/plugins.h"
#include "doctor/steps.h"
#include "ranks/join.h"
#include "ranks/launcher.h"

namespace einfold::examination {
namespace {

// Long enough that the network pins the message's memory, instead of copying as for a short one.
constexpr Index summed_numbers = Index{1} << 17;

constexpr std::string_view mpi_remedy =
    "Load the module of one MPI, and start einfold with its own launcher.";

std::vector<std::string> built_mpi_plugins() {
  std::vector<std::string> names;
  for (const char* name : {"openmpi", "mpich", "mpi_abi"}) {
    if (std::error_code error; std::filesystem::exists(plugin_path(name), error)) {
      names.emplace_back(name);
    }
  }
  if (const char* own = std::getenv("EINFOLD_MPI_PLUGIN")) names.emplace_back(own);
  return names;
}

// With links resolved, which often tells whose mpirun it is.
std::vector<std::string> launchers_on_path() {
  std::vector<std::string> found;
  const char* path = std::getenv("PATH");
  for (const char* name : {"mpirun", "srun"}) {
    for (const std::filesystem::path folder : split(path == nullptr ? "" : path, ':')) {
      std::error_code error;
      const std::string target = std::filesystem::canonical(folder / name, error);
      if (error) continue;
      found.push_back(concat(name, " is ", target));
      break;
    }
  }
  return found;
}

double time_a_sum(Group& group) {
  std::vector<Index> numbers(summed_numbers);
  std::iota(numbers.begin(), numbers.end(), group.rank());
  group.roll_call();
  const double start = clock_seconds();
  group.sum(numbers.data(), summed_numbers, DType::int64);
  const double seconds = clock_seconds() - start;
  const Index size = group.size();
  for (Index i = 0; i < summed_numbers; ++i) {
    if (numbers[i] == (i * size) + (size * (size - 1) / 2)) continue;
    fail_setup(
        "a sum over the ranks is wrong.\n  Do not use this MPI, and tell its administrator.");
  }
  return seconds;
}

void try_a_collective(Group& group, Json& facts, Notes& notes) {
  double seconds = 0;
  const bool passed = notes.attempt("mpi", mpi_remedy,
                                    [&] { group.together([&] { seconds = time_a_sum(group); }); });
  facts["collective"] = {{"passed", passed}, {"seconds", seconds}};
  notes.row("", concat("a sum of ", format_bytes(summed_numbers * 8), " over ",
                       counted(group.size(), "rank"), " on ", counted(group.node_count(), "node"),
                       passed ? " passed, in " + format_seconds(seconds) : " FAILED"));
  if (group.node_count() == 1 || locked_memory_limit() >= GiB) return;
  notes.find(Severity::warning, "mpi",
             concat("the memlock limit is ", describe_limit(locked_memory_limit()),
                    ". With so little, MPI over InfiniBand fails or falls back to TCP."),
             "Raise it on every node with ulimit -l unlimited.");
}

Json describe_rank(const Group& group, const Machine& machine) {
  std::vector<std::string> names;
  std::vector<std::string> identities;
  for (const DeviceId id : machine.devices) {
    names.push_back(id.name());
    einfold_device_identity identity{};
    if (id.is_cpu() || device_table(id.place).identify(id.ordinal, &identity) != 0) continue;
    identities.emplace_back(std::data(identity.bus_id)[0] != 0 ? std::data(identity.bus_id)
                                                               : std::data(identity.uuid));
  }
  return {{"rank", group.rank()},
          {"node", group.host_of(group.rank())},
          {"devices", names},
          {"gpus", identities},
          {"threads", machine.threads}};
}

std::string cell_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return format_json(value);
  std::vector<std::string> cells;
  for (const Json& item : value) cells.push_back(cell_of(item));
  return cells.empty() ? "-" : join(cells, ",");
}

std::string table_of(const Json& ranks) {
  std::vector<std::string> lines(ranks.size() + 1);
  for (const auto& [key, unused] : ranks.front().items()) {
    const size_t width = std::ranges::max(lines, {}, &std::string::size).size();
    for (size_t i = 0; i < lines.size(); ++i) {
      lines[i].resize(width == 0 ? 0 : width + 2, ' ');
      lines[i] += i == 0 ? key : cell_of(ranks[i - 1].at(key));
    }
  }
  return concat("\n", join(lines, "\n"), "\n");
}

void merge(Finding finding, Index rank, std::vector<Finding>& all) {
  auto same = std::ranges::find(all, finding.problem, &Finding::problem);
  if (same == all.end()) same = all.insert(same, std::move(finding));
  same->ranks.push_back(rank);
}

void note_narrow_binding(const Launcher& launcher, Notes& notes) {
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  if (launcher.local_size == 0 || 4 * available_threads() * launcher.local_size > cores) return;
  notes.find(Severity::warning, "cpu",
             concat(launcher.name, " has bound each rank to ", available_threads(),
                    " of the node's ", cores, " cores, which slows copies to a GPU too."),
             launcher.is_slurm ? "Ask for more with --cpus-per-task." : "Use --bind-to none.");
}

}  // namespace

std::shared_ptr<Group> meet_ranks(std::optional<Index> comm, Notes& notes) {
  const std::optional<Launcher> launcher = find_launcher();
  const std::vector<std::string> plugins = built_mpi_plugins();
  const std::vector<std::string> commands = launchers_on_path();
  Json facts{{"plugins", plugins},
             {"launcher", launcher ? Json(launcher->name) : Json()},
             {"launchers_on_path", commands}};
  notes.row("launcher", concat(launcher ? launcher->name : "none", commands.empty() ? "" : "; ",
                               join(commands, ", ")));
  notes.row("mpi", plugins.empty() ? "no plug-in" : "plug-ins for " + join(plugins, ", "));
  if (launcher) note_narrow_binding(*launcher, notes);
  auto group = std::make_shared<Group>();
  notes.attempt("mpi", mpi_remedy, [&] {
    // Outside an MPI job no library is loaded, since the program might later load a different MPI.
    if (is_mpi_job() && (comm || !launcher)) {
      const MpiLibrary& mpi = load_mpi();
      facts.update({{"version", mpi.version}, {"library", mpi.library}, {"plugin", mpi.plugin}});
      notes.row("", concat(mpi.version, " from ", mpi.library));
    }
    group = join_group(comm);
  });
  facts["size"] = group->size();
  if (group->mpi() != nullptr) try_a_collective(*group, facts, notes);
  notes.facts["mpi"] = std::move(facts);
  return group;
}

void compare_ranks(Group& group, const Machine& machine, Notes& notes) {
  if (group.mpi() == nullptr) return;
  notes.attempt("mpi", mpi_remedy, [&] {
    std::vector<std::string> texts;
    group.together([&] {
      Json own = Json::array();
      for (const Finding& finding : notes.findings) own.push_back(finding.json());
      texts = group.gather_text(format_json({describe_rank(group, machine), own}));
    });
    Json ranks = Json::array();
    notes.findings.clear();
    for (const std::string& text : texts) {
      const Json parts = parse_json(text, "a rank's findings");
      for (const Json& finding : parts.at(1)) {
        merge(Finding::from(finding), count_of(ranks), notes.findings);
      }
      ranks.push_back(parts.at(0));
    }
    notes.rows += table_of(ranks);
    notes.facts["ranks"] = std::move(ranks);
  });
}

}  // namespace einfold::examination
