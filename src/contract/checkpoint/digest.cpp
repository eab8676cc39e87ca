#include "contract/checkpoint/digest.h"

#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/errors.h"
#include "base/parallel.h"
#include "store/sparse/sparse_array.h"

namespace einfold {
namespace {

constexpr Index digested_bytes = 64 * KiB;
constexpr Index pieces_between_polls = 1024;

class Digest {
 public:
  // Each step is a bijection of the state, so a change of one word always shows.
  void add(std::uint64_t word) {
    state_ = (std::rotl(state_, 29) ^ word) * 0x9E3779B97F4A7C15;
    state_ ^= state_ >> 32;
  }

  template <class Range>
  void add_all(const Range& numbers) {
    add(numbers.size());
    for (const auto number : numbers) add(static_cast<std::uint64_t>(number));
  }

  void add_bytes(const void* data, Index bytes) {
    add(bytes);
    for (Index at = 0; at < bytes; at += 8) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(data) + at, std::min<Index>(8, bytes - at));
      add(word);
    }
  }

  std::uint64_t value() const { return state_; }

  std::string text() const {
    std::array<char, 16> digits{};
    return {digits.data(), std::to_chars(digits.begin(), digits.end(), state_, 16).ptr};
  }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace

// A sum of the pieces' digests, each seeded with its position, so threads may run in any order.
std::uint64_t digest_of_tile(const StoredTile& tile, Index size, int threads,
                             const std::function<bool()>& should_stop) {
  const Index length = digested_bytes / size;
  const Index pieces = ceil_div(tile.elements(), length);
  std::atomic<std::uint64_t> sum{0};
  for (Index first = 0; first < pieces; first += pieces_between_polls) {
    if (first > 0) check_stop(should_stop);
    parallel_for(std::min(pieces_between_polls, pieces - first), threads, [&](Index task, int) {
      const Index begin = (first + task) * length;
      const Index end = std::min(begin + length, tile.elements());
      std::array<std::byte, digested_bytes> bytes;
      tile.read(begin, end, bytes.data());
      Digest digest;
      digest.add(begin);
      digest.add_bytes(bytes.data(), (end - begin) * size);
      sum += digest.value();
    });
  }
  return sum;
}

std::uint64_t digest_of_entries(const SparseArray& array,
                                const std::function<bool()>& should_stop) {
  const Index words = array.entry_words();
  const Index most_words = pieces_between_polls * KiB * words;
  Digest digest;
  SparseArray::Cursor cursor(array);
  for (auto run = cursor.seek_run(0); !run.empty(); run = cursor.seek_run(run.end()[-words] + 1)) {
    check_stop(should_stop);
    run = run.first(std::min(std::ssize(run), most_words));
    for (const Index word : run) digest.add(word);
  }
  return digest.value();
}

std::string digest_of_text(std::string_view text) {
  Digest digest;
  digest.add_bytes(text.data(), count_of(text));
  return digest.text();
}

std::string digest_of_job(const Job& job) {
  Digest digest;
  digest.add_all(job.expression.extents);
  for (int i = 0; i < count_of(job.operands); ++i) {
    digest.add_all(job.expression.inputs[i].labels);
    digest.add(static_cast<int>(job.operands[i].dtype));
    if (job.operands[i].conjugated) digest.add(dtype_count);
  }
  digest.add_all(job.expression.output.labels);
  digest.add(static_cast<int>(job.work_type));
  digest.add(job.allow_tf32 ? 1 : 0);
  if (job.slice_range) {
    digest.add_all(job.given_slices);
    digest.add_all(std::array{job.slice_range->slices.begin, job.slice_range->slices.end});
  }
  return digest.text();
}

std::string digest_of_data(const Job& job, std::span<const Storage> storages, int threads,
                           const std::function<bool()>& should_stop) {
  Digest digest;
  for (int i = 0; i < count_of(job.operands); ++i) {
    // Read in storage order, since any other order is too slow for a large file.
    const Value value = value_at(job.expression.inputs[i].labels, job.operands[i]);
    const Home& home = value.home.value_or(job.operands[i]);
    Axes axes;
    for (int axis = count_of(value.labels) - 1; axis >= 0; --axis) {
      const Index stride = home.strides[axis];
      axes.push_back({stride == 0 ? 1 : job.expression.extents[value.labels[axis]], stride, 0, 0});
      digest.add(stride == 0 ? -1 - value.labels[axis] : value.labels[axis]);
    }
    if (job.is_sparse(i)) {
      digest.add(digest_of_entries(*storages[i].sparse, should_stop));
      continue;
    }
    const StoredTile tile(storages[i], 0, home.dtype, home.dtype, simplify(axes));
    digest.add(digest_of_tile(tile, size_of(home.dtype), threads, should_stop));
  }
  return digest.text();
}

std::string digest_of_program(const Program& program) {
  Digest digest;
  // The last stage copies the result to the output, and is never resumed in the middle.
  for (const Stage& stage : std::span(program.stages).first(program.stages.size() - 1)) {
    digest.add_all(std::array{stage.steps, stage.cost.devices, stage.cost.parts});
    for (const Loop& loop : stage.tiling.loops)
      digest.add_all(std::array<Index, 2>{loop.label, loop.block});
    const Access& home = stage.ops.back().c;
    digest.add_all(stage.result_labels);
    digest.add_all(home.strides);
    digest.add(home.offset);
    digest.add(stage.profile.back().number);
  }
  return digest.text();
}

}  // namespace einfold
