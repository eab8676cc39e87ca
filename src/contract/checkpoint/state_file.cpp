#include "contract/checkpoint/state_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/digest.h"
#include "store/pending_file.h"

namespace einfold {
namespace {

constexpr int state_version = 2;
constexpr Index longest_state_lines = 256 * MiB;

struct DamagedState : std::exception {};

std::string_view signature_of(const StateFile& file) {
  return file.of_ranks ? "einfold ranks " : "einfold checkpoint ";
}

// Each tensor but the last is used once, after the pair that makes it.
Tree read_tree(const Json& members, const Job& job) {
  const int operands = count_of(job.operands);
  const auto tensors = numbers_in<int>(members.at("pairs"), (2 * operands) - 3);
  require_sound(count_of(tensors) == (2 * operands) - 2);
  Tree tree{{}, numbers_in<Label>(members.at("sliced"), count_of(job.expression.extents) - 1)};
  std::vector<bool> used(tensors.size());
  for (int i = 0; i < count_of(tensors); ++i) {
    require_sound(tensors[i] < operands + (i / 2) && !used[tensors[i]]);
    used[tensors[i]] = true;
    if (i % 2 == 1) tree.pairs.push_back({tensors[i - 1], tensors[i]});
  }
  return tree;
}

}  // namespace

std::string StateFile::path() const {
  return folder + (of_ranks ? "/einfold.ranks.state" : "/einfold.state");
}

std::string StateFile::data_path() const {
  return folder + (of_ranks ? "/einfold.ranks.data" : "/einfold.data");
}

bool StateFile::exists() const {
  std::error_code error;
  return std::filesystem::exists(path(), error);
}

File StateFile::take_data_file() const {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const std::string path = data_path();
  File file(error ? -1 : open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666), path);
  if (file.descriptor() < 0) {
    fail_setup("cannot write to --checkpoint ", folder, ": ",
               error ? error.message() : system_reason(), ".");
  }
  // Where the file system has no locks, the run goes on without.
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail_setup("another run is using --checkpoint ", folder, ". Give each run its own folder.");
  }
  return file;
}

void StateFile::write(const std::string& lines,
                      const std::function<void(const File&)>& append) const {
  PendingFile pending(path());
  pending.file().write(lines.data(), count_of(lines), 0);
  if (append) append(pending.file());
  pending.commit();
  // Else a power cut could bring back an older state, whose data later stages have overwritten.
  const File parent(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder);
  if (parent.descriptor() >= 0) fsync(parent.descriptor());
}

void StateFile::remove() const {
  unlink(path().c_str());
  unlink(data_path().c_str());
}

std::string StateFile::format(const SavedRun& run, const Json& own) const {
  std::vector<int> pairs;
  for (const auto& pair : run.tree.pairs) pairs.insert(pairs.end(), pair.begin(), pair.end());
  Json members{{"job", run.job_digest},      {"data", run.data_digest},
               {"checksums", run.checksums}, {"keeps_slices", run.keeps_slices},
               {"sliced", run.tree.sliced},  {"pairs", pairs}};
  members.update(own);
  const std::string line = format_json(members);
  return concat(signature_of(*this), state_version, " ", digest_of_text(line), "\n", line, "\n");
}

bool StateFile::parse(const std::string& lines, const Job& job, SavedRun& run,
                      const std::function<void(const Json&, int)>& read_own) const {
  if (!lines.starts_with(signature_of(*this))) return false;
  int version = 0;
  std::from_chars(lines.data() + signature_of(*this).size(), lines.data() + lines.size(), version);
  if (version > state_version) {
    refuse(concat("has version ", version, ", and this einfold reads up to ", state_version));
  }
  const std::vector<std::string> parts = split(lines, '\n');
  if (version < 1 || parts.size() < 2 || !parts[0].ends_with(" " + digest_of_text(parts[1]))) {
    return false;
  }
  try {
    const Json members = parse_json(parts[1], path());
    if (members.at("job").get_to(run.job_digest) != digest_of_job(job)) {
      refuse("is of other inputs: its subscripts, shapes, types, precision or slices differ");
    }
    members.at("data").get_to(run.data_digest);
    members.at("keeps_slices").get_to(run.keeps_slices);
    run.tree = read_tree(members, job);
    if (version > 1) run.checksums = numbers_in<std::uint64_t>(members.at("checksums"));
    read_own(members, version);
    return true;
  } catch (const Json::exception&) {
    return false;
  } catch (const DamagedState&) {
    return false;
  }
}

void StateFile::refuse(std::string_view reason) const {
  fail_value("the checkpoint in ", folder, " ", reason,
             ".\n  To start afresh, name another folder, or delete ", path(), ".");
}

void StateFile::warn_of_redo(std::string_view reason, std::string_view redone) const {
  warn(concat("the checkpoint in ", folder, " ", reason, ", so ", redone, " is done again."));
}

std::string read_state_lines(const File& file) {
  for (Index bytes = 64 * KiB;; bytes *= 4) {
    std::string text(std::min(bytes, file.size()), '\0');
    file.read(text.data(), count_of(text), 0);
    const size_t end = text.find('\n', text.find('\n') + 1);
    if (end != std::string::npos) return text.substr(0, end + 1);
    if (bytes >= std::min(file.size(), longest_state_lines)) return text;
  }
}

void require_sound(bool holds) {
  if (!holds) throw DamagedState();
}

Index number_in(const Json& value, Index least, Index most) {
  const std::optional<Index> number = whole_number(value);
  if (!number || *number < least || *number > most) throw DamagedState();
  return *number;
}

std::vector<Index> numbers_in(const Json& list, Index least, Index most) {
  std::vector<Index> all;
  for (const Json& item : list) all.push_back(number_in(item, least, most));
  return all;
}

}  // namespace einfold
