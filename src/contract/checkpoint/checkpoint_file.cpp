#include "contract/checkpoint/checkpoint_file.h"

#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/json.h"
#include "contract/checkpoint/digest.h"

namespace einfold {
namespace {

constexpr std::string_view checkpoint_signature = "einfold checkpoint";
constexpr int checkpoint_version = 1;
constexpr Index longest_state_line = 64 * MiB;
constexpr Index most_saved_devices = 4096;

constexpr std::array rate_members{
    &Rates::float32_flops,  &Rates::float64_flops, &Rates::memory_bandwidth, &Rates::link_bandwidth,
    &Rates::file_bandwidth, &Rates::fresh_memory,  &Rates::launches};

class StateReader {
 public:
  explicit StateReader(const std::string& folder) : folder_(folder) {}

  CheckpointFile read() {
    File file = File::open(checkpoint_path(folder_));
    const std::string first = next_line(file);
    if (!first.starts_with(checkpoint_signature)) damaged();
    const std::vector<std::string> words = split(first, ' ');
    if (words.size() < 4) damaged();
    if (words[2] != std::to_string(checkpoint_version)) {
      refuse_checkpoint(folder_, concat("has version ", words[2], ", and this einfold reads ",
                                        checkpoint_version));
    }
    const std::string second = next_line(file);
    if (words[3] != digest_of_text(second)) damaged();
    document_ = parse_json(second, file.name());
    CheckpointState state = read_state();
    Index left = file.size() - at_;
    for (const Index bytes : state.sum_bytes) {
      left -= bytes;
      if (left < 0) damaged();
    }
    if (left != 0) damaged();
    return {std::move(state), std::move(file), at_};
  }

 private:
  [[noreturn]] void damaged() const { refuse_checkpoint(folder_, "is damaged"); }

  std::string next_line(const File& file) {
    for (std::string line;;) {
      std::string piece(std::min(4 * KiB, file.size() - at_), '\0');
      if (piece.empty() || count_of(line) > longest_state_line) damaged();
      file.read(piece.data(), count_of(piece), at_);
      const size_t end = piece.find('\n');
      line += piece.substr(0, end);
      at_ += end == std::string::npos ? count_of(piece) : static_cast<Index>(end) + 1;
      if (end != std::string::npos) return line;
    }
  }

  template <class T>
  const T& member(std::string_view key) const {
    const Json* found = find_member(document_, key);
    if (found == nullptr || found->get_ptr<const T*>() == nullptr) damaged();
    return *found->get_ptr<const T*>();
  }

  template <class T = Index>
  T number(const Json* item, Index least = 0, T most = std::numeric_limits<T>::max()) const {
    const auto* whole = item == nullptr ? nullptr : item->get_ptr<const Index*>();
    if (whole != nullptr && *whole >= least && *whole <= most) return static_cast<T>(*whole);
    if constexpr (std::is_floating_point_v<T>) {
      const auto* real = item == nullptr ? nullptr : item->get_ptr<const T*>();
      if (real != nullptr && *real > 0 && *real <= most) return *real;
    }
    damaged();
  }

  template <class T>
  std::vector<T> numbers(std::string_view key) const {
    std::vector<T> all;
    for (const Json& item : member<Json::array_t>(key)) all.push_back(number<T>(&item));
    return all;
  }

  // Each tensor but the last is used once, after the pair that makes it.
  std::vector<std::array<int, 2>> read_pairs() const {
    const std::vector<int> tensors = numbers<int>("pairs");
    if (tensors.size() % 2 != 0) damaged();
    const int operands = (count_of(tensors) / 2) + 1;
    std::vector<bool> used(tensors.size());
    std::vector<std::array<int, 2>> pairs;
    for (int i = 0; i < count_of(tensors); ++i) {
      if (tensors[i] >= operands + (i / 2) || used[tensors[i]]) damaged();
      used[tensors[i]] = true;
      if (i % 2 == 1) pairs.push_back({tensors[i - 1], tensors[i]});
    }
    return pairs;
  }

  CheckpointState read_state() const {
    CheckpointState state{member<std::string>("job"),
                          member<std::string>("data"),
                          member<std::string>("program"),
                          {read_pairs(), numbers<Label>("sliced")},
                          member<bool>("keeps_slices"),
                          {},
                          number<int>(find_member(document_, "stage")),
                          numbers<Index>("done"),
                          numbers<Index>("sum_bytes")};
    const std::vector<double> rates = numbers<double>("rates");
    if (rates.size() != rate_members.size()) damaged();
    Machine& machine = state.machine;
    for (size_t i = 0; i < rates.size(); ++i) machine.rates.*rate_members[i] = rates[i];
    machine.devices.assign(
        number(find_member(document_, "devices"), 1, most_saved_devices),
        {static_cast<Place>(number<std::uint8_t>(find_member(document_, "place")))});
    machine.device_budget = member<Index>("device_budget");
    machine.host_budget = member<Index>("host_budget");
    machine.scratch_budget = member<Index>("scratch_budget");
    machine.threads = number<int>(find_member(document_, "threads"), 1);
    return state;
  }

  const std::string& folder_;
  Index at_ = 0;
  Json document_;
};

}  // namespace

std::string checkpoint_path(const std::string& folder) { return folder + "/einfold.state"; }

std::optional<CheckpointFile> read_checkpoint(const std::string& folder) {
  if (std::error_code error; !std::filesystem::exists(checkpoint_path(folder), error)) return {};
  return StateReader(folder).read();
}

std::string format_checkpoint(const CheckpointState& state) {
  const Machine& machine = state.machine;
  std::vector<int> pairs;
  for (const auto& pair : state.tree.pairs) pairs.insert(pairs.end(), pair.begin(), pair.end());
  Json rates = Json::array();
  for (const auto member : rate_members) rates.emplace_back(machine.rates.*member);
  const std::string line = format_json({{"job", state.job_digest},
                                        {"data", state.data_digest},
                                        {"program", state.program_digest},
                                        {"stage", state.stage},
                                        {"done", state.done},
                                        {"sum_bytes", state.sum_bytes},
                                        {"place", static_cast<int>(machine.devices.front().place)},
                                        {"devices", machine.device_count()},
                                        {"device_budget", machine.device_budget},
                                        {"host_budget", machine.host_budget},
                                        {"scratch_budget", machine.scratch_budget},
                                        {"threads", machine.threads},
                                        {"rates", rates},
                                        {"keeps_slices", state.keeps_slices},
                                        {"sliced", state.tree.sliced},
                                        {"pairs", pairs}});
  return concat(checkpoint_signature, " ", checkpoint_version, " ", digest_of_text(line), "\n",
                line, "\n");
}

void refuse_checkpoint(const std::string& folder, std::string_view reason) {
  fail_value("the checkpoint in ", folder, " ", reason,
             ".\n  To start afresh, name another folder, or delete ", checkpoint_path(folder), ".");
}

}  // namespace einfold
