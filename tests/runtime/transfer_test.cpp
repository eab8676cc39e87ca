// Tiles between GPUs. The simulated GPUs' memory is the host's, so the tests fill and read it.
#include "runtime/transfer.h"

#include <cstring>

#include "base/text.h"
#include "einfold/linalg.hpp"
#include "runtime/tensors.h"
#include "support/jobs.h"
#include "support/testing.h"

namespace einfold {
namespace {

// A copy of a host tensor's bytes, cut at random places and dealt to some GPUs.
class OnGpus {
 public:
  OnGpus(Random& random, const Tensor& host, int gpus) : host_(host), span_(byte_span(host)) {
    const Index size = size_of(host.dtype);
    const Index bytes = span_.high - span_.low;
    const Index most = pick<Index>(random, {bytes, bytes / 3, bytes / 9}) / size;
    for (Index begin = 0; begin < bytes; begin = stripes_.back().end) {
      const Index length =
          std::min(bytes - begin, (1 + static_cast<Index>(random() % (most + 1))) * size);
      const DeviceId gpu{Place::sim, static_cast<int>(random() % gpus)};
      std::byte* memory = memory_.emplace_back(Device(gpu).allocate(length)).get();
      std::memcpy(memory, lowest() + begin, length);
      stripes_.push_back({begin, begin + length, gpu, memory});
    }
  }

  Storage storage() const {
    const Stripe& first = stripes_.front();
    return (stripes_.size() == 1 ? Storage{first.memory, first.device} : Storage::over(stripes_))
        .advanced(-span_.low);
  }
  Tensor tensor() const { return tensor_in(storage(), host_); }

  std::vector<double> values() const {
    for (const Stripe& stripe : stripes_)
      std::memcpy(lowest() + stripe.begin, stripe.memory, stripe.end - stripe.begin);
    return gather(host_);
  }

 private:
  std::byte* lowest() const {
    void* origin = const_cast<void*>(host_.data);  // NOLINT(*-const-cast)
    return static_cast<std::byte*>(origin) + span_.low;
  }

  Tensor host_;
  Reach span_;
  std::vector<Memory> memory_;
  Stripes stripes_;
};

class ThreadsBetweenGpus : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override { release_memory(); }
  void TearDown() override { release_memory(); }

 private:
  ScopedVariable peers_{"EINFOLD_SIM_PEERS", GetParam() ? "1" : "0"};
};

TEST_P(ThreadsBetweenGpus, AnyTileOfStripesIsLoadedAndStored) {
  double between = 0;
  for (int seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    Random random(seed);
    Shape shape(random() % 4);
    for (Index& extent : shape) extent = pick<Index>(random, {1, 2, 7, 30});
    TensorStore store;
    const DType stored = pick(random, {DType::float64, DType::float64, DType::int16});
    const Tensor host =
        random() % 2 == 0 ? store.dense(stored, shape) : store.scrambled(random, stored, shape);
    const std::vector<double> first = random_values(random, shape);
    scatter(first, host);
    const OnGpus home(random, host, 3);

    const DeviceId worker = pick(random, {DeviceId{}, DeviceId{Place::sim}, DeviceId{Place::sim}});
    const QueueLease queues = lease_queues(worker);
    const Index bytes = std::ssize(first) * size_of(DType::float64);
    const Memory buffer = queues->device().allocate(bytes);
    const Tensor tile{buffer.get(), DType::float64, shape, c_order_strides(shape)};
    Axes axes;
    for (size_t i = shape.size(); i-- > 0;)
      axes.push_back({shape[i], host.strides[i], 0, tile.strides[i]});
    const auto move = [&](Direction direction) {
      queues->stager(direction).reshape({pick<Index>(random, {256, 64 * KiB}), 2}, false);
      const Figures traffic =
          perform({direction, home.storage(), 0, stored, DType::float64, axes, buffer.get()},
                  *queues, queues->queue(QueueKind::in), 2);
      queues->synchronize();
      between += traffic.bytes_between_devices;
    };
    move(Direction::load);
    EXPECT_EQ(gather(tile), first);
    const std::vector<double> second = random_values(random, shape);
    scatter(second, tile);
    move(Direction::store);
    EXPECT_EQ(home.values(), second);
  }
  EXPECT_EQ(between > 0, GetParam());
}

TEST_P(ThreadsBetweenGpus, ContractionsTakeTensorsOnAnyGpus) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Random random(seed);
    const LabelledShapes contraction = random_contraction(random);
    if (std::ranges::count(contraction.extents, 0) > 0) continue;
    SCOPED_TRACE(concat("seed ", seed, ": ", contraction.subscripts()));
    TensorStore store;
    std::deque<OnGpus> homes;
    std::vector<std::vector<double>> values;
    std::vector<Tensor> operands;
    for (const std::string& term : contraction.inputs) {
      const DType dtype = pick(random, {DType::float64, DType::float64, DType::int8});
      const Tensor host = store.scrambled(random, dtype, contraction.shape_of(term));
      scatter(values.emplace_back(random_values(random, host.shape)), host);
      operands.push_back(homes.emplace_back(random, host, 4).tensor());
    }
    const OnGpus out(
        random, store.scrambled(random, DType::float64, contraction.shape_of(contraction.output)),
        4);
    const Report report = einsum(contraction.subscripts(), operands, out.tensor(),
                                 {{"devices", pick(random, {"cpu", "sim:1", "sim:3"})},
                                  {"device-memory", pick(random, {"32k", "8m"})}});
    EXPECT_EQ(fault_in(schedule_of(report)), "");
    EXPECT_TRUE(out.values() == naive_einsum(contraction, values));
  }
}

TEST_P(ThreadsBetweenGpus, FactorizationsTakeTensorsOnAnyGpus) {
  constexpr Index order = 90;
  for (int seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    Random random(seed);
    TensorStore store;
    const LabelledShapes product{{"ab", "bc"}, "ac", {order, order, 3}};
    std::vector<double> a = random_values(random, {order, order});
    for (Index i = 0; i < order; ++i) a[i * (order + 1)] = order;
    const std::vector<double> x = random_values(random, {order, 3});
    const auto placed = [&](const std::vector<double>& values, const Shape& shape) {
      const Tensor host = store.scrambled(random, DType::float64, shape);
      scatter(values, host);
      return OnGpus(random, host, 3);
    };
    const OnGpus matrix = placed(a, {order, order});
    const OnGpus sides = placed(naive_einsum(product, {a, x}), {order, 3});
    const OnGpus found = placed(std::vector<double>(x.size()), {order, 3});
    linalg::run({linalg::Operation::solve}, {matrix.tensor(), sides.tensor()}, {found.tensor()},
                {{"devices", seed % 2 == 0 ? "sim:1" : "sim:3"},
                 {"device-memory", seed % 4 < 2 ? "48k" : "8m"}});
    EXPECT_THAT(found.values(), testing::Pointwise(testing::DoubleNear(1e-13), x));
  }
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutPeers, ThreadsBetweenGpus, testing::Bool());

}  // namespace
}  // namespace einfold
