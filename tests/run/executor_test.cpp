// Whole jobs, from the public call to the result, with the verifier's check of each program.
#include <cstring>
#include <map>

#include "base/text.h"
#include "einfold/sparse.hpp"
#include "runtime/memory.h"
#include "runtime/queues.h"
#include "store/npy.h"
#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

constexpr int seeds = 120;

// One random contraction, with each tensor in memory of some layout or in a file.
class Trial {
 public:
  Trial(int seed, const std::string& devices, bool has_sparse = false) : random_(seed) {
    contraction_ = random_contraction(random_);
    // A result as large as an operand is what calls for scratch space, and for work in place.
    if (seed % 8 == 0) contraction_ = {{"abc", "cd"}, "dba", {23, 29, 11, 11}};
    if (seed % 16 == 0) std::ranges::shuffle(contraction_.output, random_);
    dtype_ = pick(
        random_, {DType::float64, DType::float64, DType::float32, DType::complex128, DType::int32});
    for (const std::string& term : contraction_.inputs) {
      const Shape shape = contraction_.shape_of(term);
      has_sparse && (operands_.empty() || random_() % 4 == 0) ? add_sparse(shape)
                                                              : add_operand(shape);
    }
    choose_output();
    const std::string budget = has_sparse
                                   ? pick(random_, {"48k", "48k", "64k", "8m"})
                                   : pick(random_, {"32k", "32k", "32k", "45001", "200k", "8m"});
    options_ = {{"devices", devices},
                {"device-memory", budget},
                {"host-memory",
                 devices == "cpu" || has_sparse ? budget : pick(random_, {"32k", "32k", "8m"})},
                {"threads", pick(random_, {"1", "3"})},
                {"scratch", folder_.path().string()},
                {"dtype", name_of(dtype_)},
                {"overwrite", pick(random_, {"true", "false"})}};
  }

  Report run() {
    SCOPED_TRACE(contraction_.subscripts());
    const Report report = einsum(contraction_.subscripts(), operands_, out_, options_);
    EXPECT_EQ(fault_in(schedule_of(report)), "") << report.text();
    EXPECT_TRUE(result() == naive_einsum(contraction_, values_)) << report.text();
    return report;
  }

 private:
  void add_operand(const Shape& shape) {
    const DType dtype = random_() % 4 == 0 ? pick(random_, {DType::int8, DType::int16}) : dtype_;
    const bool scrambled = random_() % 3 == 0;
    Tensor tensor =
        scrambled ? store_.scrambled(random_, dtype, shape) : store_.dense(dtype, shape);
    scatter(values_.emplace_back(random_values(random_, shape)), tensor);
    if (!scrambled && random_() % 3 == 0) {
      const std::string_view data(static_cast<const char*>(tensor.data),
                                  values_.back().size() * size_of(dtype));
      tensor = input_file(folder_.write(concat(operands_.size(), ".npy"),
                                        concat(format_npy_header(dtype, shape), data)));
    }
    operands_.push_back(tensor);
  }

  void add_sparse(const Shape& shape) {
    std::vector<double>& dense = values_.emplace_back(random_values(random_, shape));
    const unsigned one_in = pick(random_, {5U, 30U, 200U});
    const Shape strides = c_order_strides(shape);
    std::vector<std::vector<double>> columns(shape.size() + 1);  // the indices, and the values
    for (Index at = 0; at < std::ssize(dense); ++at) {
      if (random_() % one_in != 0) dense[at] = 0;
      if (dense[at] == 0) continue;
      for (size_t axis = 0; axis < shape.size(); ++axis)
        columns[axis].push_back(static_cast<double>(at / strides[axis] % shape[axis]));
      columns.back().push_back(dense[at]);
    }
    Sparse sparse{shape};
    for (const std::vector<double>& column : columns) {
      const bool is_values = &column == &columns.back();
      Tensor& vector = is_values ? sparse.values : sparse.indices.emplace_back();
      vector = store_.dense(is_values ? dtype_ : DType::int32, {std::ssize(column)});
      scatter(column, vector);
    }
    operands_.push_back(sparse_tensor(sparse));
  }

  void choose_output() {
    const Shape shape = contraction_.shape_of(contraction_.output);
    out_ = store_.scrambled(random_, dtype_, shape);
    if (random_() % 4 == 0) out_ = output_file(folder_.path() / "out.npy");
    if (random_() % 2 == 0) return;
    for (int i = 0; i < count_of(operands_); ++i) {
      const Tensor& host = operands_[i];
      if (host.backing || host.dtype != dtype_ || host.strides != c_order_strides(host.shape) ||
          count_of(values_[i]) < checked_volume(shape, 1, "the output")) {
        continue;
      }
      out_ = host.place == Place::file ? output_file(host.path)
                                       : Tensor{host.data, dtype_, shape, c_order_strides(shape)};
    }
  }

  std::vector<double> result() const {
    if (out_.place != Place::file) return gather(out_);
    const NpyHeader header = read_npy_header(File::open(out_.path));
    const std::string data = read_text_file(out_.path).substr(header.data_offset);
    return gather({data.data(), header.dtype, header.shape, header.strides()});
  }

  Random random_;
  LabelledShapes contraction_;
  DType dtype_ = DType::float64;
  TemporaryFolder folder_;
  TensorStore store_;
  std::vector<std::vector<double>> values_;
  std::vector<Tensor> operands_;
  Tensor out_;
  Options options_;
};

bool is_ragged(const Stage& stage) {
  return std::ranges::any_of(stage.tiling.loops,
                             [](const Loop& loop) { return loop.extent % loop.block != 0; });
}

class RandomJobs : public testing::TestWithParam<int> {};

TEST_P(RandomJobs, AreVerifiedAndMatchTheOracle) {
  const std::string devices = GetParam() == 0 ? "cpu" : concat("sim:", GetParam());
  std::map<std::string, int> seen;
  for (int seed = GetParam() * seeds; seed < (GetParam() + 1) * seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    const Report report = Trial(seed, devices).run();
    const Schedule* outline = &schedule_of(report);
    const Program& program = outline->program;
    const bool ragged = std::ranges::any_of(program.stages, is_ragged);
    seen["ragged"] += ragged ? 1 : 0;
    seen["several stages"] += program.stages.size() > 1 ? 1 : 0;
    seen["scratch"] += program.rest(Tier::scratch) > 0 ? 1 : 0;
    seen["tiled file"] += ragged && outline->job.output.is_file() ? 1 : 0;
    seen["overwritten"] +=
        ragged && outline->job.may_overwrite && !outline->job.overlaps.empty() ? 1 : 0;
    if (GetParam() > 1) seen["stripes"] += program.stripes.tensors.empty() ? 0 : 1;
    seen["all devices"] += count_of(program.devices) >= GetParam() ? 1 : 0;
  }
  for (const auto& [feature, count] : seen) EXPECT_GT(count, 0) << "no job had: " << feature;
}

TEST_P(RandomJobs, WithSparseOperandsAreVerifiedAndMatchTheOracle) {
  const std::string devices = GetParam() == 0 ? "cpu" : concat("sim:", GetParam());
  std::map<std::string, int> seen{{"levels", 0}, {"kept trees", 0}, {"summed loops", 0}};
  for (int seed = GetParam() * seeds; seed < (GetParam() + 1) * seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    const Report report = Trial(seed, devices, true).run();
    for (const Stage& stage : schedule_of(report).program.stages) {
      for (const Op& op : stage.ops) {
        if (op.kind != OpKind::chain) continue;
        seen["levels"] += op.chain.levels.size() > 1 ? 1 : 0;
        seen["kept trees"] += stage.buffers[op.b.buffer].slot_bytes > op.chain.chunk_bytes ? 1 : 0;
        seen["summed loops"] += stage.tiling.unit_length() > 1 ? 1 : 0;
      }
    }
  }
  for (const auto& [feature, count] : seen) EXPECT_GT(count, 0) << "no chain had: " << feature;
}

INSTANTIATE_TEST_SUITE_P(CpuOrSimulatedGpus, RandomJobs, testing::Range(0, 5));

// The simulated GPUs' memory is the host's, so the test can fill and read it directly.
TEST(Executor, UsesOperandsOnItsOwnDeviceAndOnOthers) {
  const LabelledShapes product{{"ab", "bc", "cd"}, "da", {70, 9, 11, 65}};
  for (const char* devices : {"auto", "cpu", "sim:1", "sim:3"}) {
    Random random(1);
    std::vector<Memory> memory;
    const auto on_device = [&](int ordinal, const Shape& shape) {
      memory.push_back(Device({Place::sim, ordinal}).allocate(checked_volume(shape, 8, "it")));
      return Tensor{memory.back().get(),    DType::float64, shape,
                    c_order_strides(shape), Place::sim,     ordinal};
    };
    std::vector<std::vector<double>> values;
    std::vector<Tensor> operands;
    for (const std::string& term : product.inputs) {
      operands.push_back(on_device(count_of(operands) % 2, product.shape_of(term)));
      scatter(values.emplace_back(random_values(random, operands.back().shape)), operands.back());
    }
    const Tensor out = on_device(0, product.shape_of(product.output));
    const Report report = einsum(product.subscripts(), operands, out,
                                 {{"devices", devices}, {"device-memory", "32k"}});
    EXPECT_EQ(fault_in(schedule_of(report)), "");
    EXPECT_TRUE(gather(out) == naive_einsum(product, values)) << devices;
  }
}

TEST(Executor, GetsTheMemoryThatEarlierRunsKept) {
  release_memory();
  const ScopedVariable capacity("EINFOLD_SIM_MEMORY", concat(256 * KiB));
  {
    // What two threads leave behind.
    const BlockRequest arena{120 * KiB, size_limit, 0, BlockRequest::Keep::while_planned};
    const std::array blocks{Block({Place::sim, 0}, arena), Block({Place::sim, 0}, arena)};
  }
  TensorStore store;
  const Tensor matrix = store.dense(DType::float64, {100, 100});
  const Tensor out = store.dense(DType::float64, {100, 100});
  scatter(std::vector<double>(10000, 1), matrix);
  const Report report =
      einsum("ij,jk", {matrix, matrix}, out, {{"devices", "sim:1"}, {"device-memory", "256k"}});
  EXPECT_GT(report.peak_device_bytes, 136 * KiB);
  EXPECT_TRUE(gather(out) == std::vector<double>(10000, 100));
}

}  // namespace
}  // namespace einfold
