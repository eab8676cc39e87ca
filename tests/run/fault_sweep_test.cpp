// Fails each allocation, copy, launch and write of a streamed job in turn. None may crash, hang,
// leak, touch an older file or give a wrong result, and the next call must work.
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "base/probe_table.h"
#include "base/text.h"
#include "device/plugins.h"
#include "einfold/linalg.hpp"
#include "runtime/queues.h"
#include "store/npy.h"
#include "support/faults.h"
#include "support/jobs.h"

namespace einfold {
namespace {

using FolderContents = std::map<std::string, std::string>;

// A job from files to files, which replace older ones.
class SweptJob {
 public:
  SweptJob(std::string_view job, const std::string& devices)
      : is_qr_(job == "qr"),
        options_{{"devices", devices},
                 {"device-memory", "32k"},
                 {"host-memory", is_qr_ && devices == "cpu" ? "48k" : "32k"},
                 {"threads", "2"},
                 {"scratch", folder_.path().string()},
                 {"report", (reports_.path() / "report.json").string()}} {
    Random random(1);
    for (const std::string& term : contraction_.inputs) {
      const Shape shape = is_qr_ ? Shape{qr_rows, qr_columns} : contraction_.shape_of(term);
      const std::vector<double>& values = values_.emplace_back(random_values(random, shape));
      const std::string_view data(reinterpret_cast<const char*>(values.data()), values.size() * 8);
      operands_.push_back(input_file(
          folder_.write(term + ".npy", concat(format_npy_header(DType::float64, shape), data))));
      if (is_qr_) break;
    }
  }

  Report run() const {
    if (!is_qr_) return einsum(contraction_.subscripts(), operands_, output("first"), options_);
    return linalg::run({linalg::Operation::qr}, operands_, {output("first"), output("second")},
                       options_);
  }

  void put_older_outputs() const {
    for (const char* name : {"first.npy", "second.npy"}) folder_.write(name, "older");
  }

  void expect_right_result() const {
    const std::vector<double> first = values_of("first");
    if (!is_qr_) {
      const auto half =
          naive_einsum({{"abc", "cd"}, "abd", {31, 7, 33, 29}}, {values_[0], values_[1]});
      EXPECT_TRUE(first ==
                  naive_einsum({{"abc", "ad"}, "cbd", {31, 7, 29, 30}}, {half, values_[2]}));
      return;
    }
    const LabelledShapes product{{"ab", "bc"}, "ac", {qr_rows, qr_columns, qr_columns}};
    EXPECT_THAT(naive_einsum(product, {first, values_of("second")}),
                testing::Pointwise(testing::DoubleNear(1e-12), values_[0]));
  }

  FolderContents contents() const {
    FolderContents all;
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
      all[entry.path().filename()] =
          (std::ostringstream() << std::ifstream(entry.path()).rdbuf()).str();
    }
    return all;
  }

 private:
  static constexpr Index qr_rows = 100;
  static constexpr Index qr_columns = 24;

  Tensor output(const std::string& name) const {
    return output_file(folder_.path() / (name + ".npy"));
  }

  std::vector<double> values_of(const std::string& name) const {
    const Tensor file = input_file(output(name).path);
    const std::string text = contents().at(name + ".npy");
    const std::string data = text.substr(text.size() - checked_volume(file.shape, 8, name));
    return gather({data.data(), file.dtype, file.shape, file.strides});
  }

  bool is_qr_;
  LabelledShapes contraction_{{"abc", "cd", "ae"}, "dbe", {31, 7, 33, 29, 30}};
  TemporaryFolder folder_;
  TemporaryFolder reports_;
  Options options_;
  std::vector<std::vector<double>> values_;
  std::vector<Tensor> operands_;
};

// Open files, and all that the simulated GPUs have handed out. ASan looks after the heap.
std::pair<Index, Index> held_resources() {
  release_idle_queues();
  evict_all_blocks();
  return {std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd")),
          device_table(Place::sim).probe->count_handles()};
}

einfold_status status_for(std::string_view fault) {
  const bool is_memory = fault == "allocate" || fault == "arena" || fault == "new";
  return is_memory ? EINFOLD_ERROR_BUDGET : EINFOLD_ERROR_SETUP;
}

struct Outcome {
  bool has_struck;
  einfold_status status;
};

Outcome run_with_fault(const SweptJob& job, std::string_view kind, Index number) {
  const ScopedFault fault(kind, number);
  einfold_status status = EINFOLD_OK;
  try {
    job.run();
  } catch (const Error& error) {
    status = error.status();
  } catch (const std::bad_alloc&) {
    status = EINFOLD_ERROR_BUDGET;
  }
  return {fault.has_struck().value_or(status != EINFOLD_OK), status};
}

// How many calls of that kind the job makes, by bisection.
Index count_calls(const SweptJob& job, std::string_view kind) {
  const auto strikes = [&](Index number) {
    held_resources();
    return run_with_fault(job, kind, number).has_struck;
  };
  Index low = 0;
  Index high = 1;
  while (strikes(high)) low = std::exchange(high, 4 * high);
  while (high - low > 1) {
    const Index middle = (low + high) / 2;
    (strikes(middle) ? low : high) = middle;
  }
  return low;
}

// Writes, events and small allocations come in thousands. Of those, the first, the last and some
// between are failed; or every one, with EINFOLD_TEST_EVERY_FAULT=1.
std::vector<Index> numbers_to_fail(std::string_view kind, Index calls) {
  constexpr Index some = 10;
  const bool takes_all =
      kind == "copy" || kind == "launch" || std::getenv("EINFOLD_TEST_EVERY_FAULT") != nullptr;
  std::vector<Index> numbers;
  for (Index number = 1; number <= calls; ++number) {
    const bool is_at_an_end = number <= some || number > calls - some;
    if (takes_all || is_at_an_end || number % ceil_div(calls, some) == 0) numbers.push_back(number);
  }
  return numbers;
}

using SweepCase = std::tuple<std::string, std::string, std::string>;  // job, devices and fault

class FaultSweep : public testing::TestWithParam<SweepCase> {};

TEST_P(FaultSweep, LosesNothingAndTheNextCallWorks) {
  const auto& [name, devices, kind] = GetParam();
  const SweptJob job(name, devices);
  job.put_older_outputs();
  const FolderContents before = job.contents();
  job.run();
  job.expect_right_result();
  const FolderContents after = job.contents();
  const auto resources = held_resources();

  const Index calls = count_calls(job, kind);
  RecordProperty("calls", static_cast<int>(calls));
  // Far fewer copies or launches would mean that the job is not streamed.
  ASSERT_GE(calls, kind == "copy" || kind == "launch" ? 20 : 1);
  ASSERT_EQ(held_resources(), resources);
  for (const Index number : numbers_to_fail(kind, calls)) {
    SCOPED_TRACE(concat(kind, ":", number));
    job.put_older_outputs();
    const auto [has_struck, status] = run_with_fault(job, kind, number);
    // The threads' timing changes some counts, and a stable sort can do without its memory.
    if (status != EINFOLD_OK || (has_struck && kind != "new")) {
      ASSERT_EQ(status, status_for(kind));
      ASSERT_TRUE(job.contents() == before) << "an input or an older output has changed";
      job.run();
    }
    ASSERT_TRUE(job.contents() == after) << "the result is wrong";
    ASSERT_EQ(held_resources(), resources);
  }
}

std::string name_of_sweep(const testing::TestParamInfo<SweepCase>& info) {
  const auto& [job, devices, kind] = info.param;
  return concat(job, "_", devices.substr(0, 3), "_", kind);
}

std::vector<SweepCase> sweep_cases(bool are_slow) {
  const auto is_lesser = [](const std::string& kind) {
    return kind == "create" || kind == "order" || kind == "new";
  };
  std::vector<SweepCase> cases;
  for (const std::string job : {"contraction", "qr"}) {
    for (const std::string kind :
         {"allocate", "pin", "write", "copy", "launch", "create", "order", "new"}) {
      const bool are_many = kind == "copy" || (job == "qr" && kind == "launch");
      if (are_slow == (are_many || is_lesser(kind))) cases.emplace_back(job, "sim:2", kind);
    }
    for (const std::string kind : {"arena", "write", "new"}) {
      if (are_slow == is_lesser(kind)) cases.emplace_back(job, "cpu", kind);
    }
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Quick, FaultSweep, testing::ValuesIn(sweep_cases(false)), name_of_sweep);
INSTANTIATE_TEST_SUITE_P(Slow, FaultSweep, testing::ValuesIn(sweep_cases(true)), name_of_sweep);

}  // namespace
}  // namespace einfold
