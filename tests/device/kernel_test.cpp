// Every kernel of every device against plain loops, on integer-valued data and so exactly.
#include <algorithm>
#include <complex>
#include <cstring>
#include <random>

#include "base/text.h"
#include "device/cpu/convert.h"
#include "device/cpu/isa.h"
#include "device/device.h"
#include "device/gpu/short_floats.h"
#include "device/plugins.h"
#include "support/testing.h"

namespace einfold {
namespace {

using Number = std::complex<double>;
using Random = std::mt19937_64;
using Bytes = std::vector<std::byte>;

constexpr std::array<StrideOf, 3> tensors{&Axis::a, &Axis::b, &Axis::c};

Index between(Random& random, Index low, Index high) {
  return std::uniform_int_distribution<Index>(low, high)(random);
}

Bytes as_type(const std::vector<Number>& numbers, DType dtype) {
  Bytes bytes(numbers.size() * size_of(dtype));
  cpu::row_converter(DType::complex128, dtype)(reinterpret_cast<const std::byte*>(numbers.data()),
                                               1, bytes.data(), 1, count_of(numbers));
  return bytes;
}

std::vector<Number> as_numbers(const Bytes& bytes, DType dtype) {
  std::vector<Number> numbers(bytes.size() / size_of(dtype));
  cpu::row_converter(dtype, DType::complex128)(
      bytes.data(), 1, reinterpret_cast<std::byte*>(numbers.data()), 1, count_of(numbers));
  return numbers;
}

// Axes of about this volume, with a stride of 1 for each tensor that is to have them.
void add_group(Random& random, Index volume, const Axis& holders, Index unit, Axes& axes) {
  const bool bits = between(random, 0, 3) == 0;
  while (volume > 1) {
    const Index extent =
        bits ? 2 : round_up(std::min(volume, between(random, 2, volume + (volume / 4))), unit);
    axes.push_back({extent, holders.a, holders.b, holders.c});
    volume /= extent;
  }
}

// Any order, with gaps and reversed axes now and then.
void scatter(Random& random, Axes& axes, StrideOf tensor, bool shuffled) {
  if (shuffled) std::ranges::shuffle(axes, random);
  Index stride = between(random, 0, 9) == 0 ? 2 : 1;
  for (Axis& axis : axes) {
    if (axis.*tensor == 0) continue;
    axis.*tensor = between(random, 0, 15) == 0 ? -stride : stride;
    stride *= axis.extent + (between(random, 0, 9) == 0 ? 1 : 0);
  }
}

Axes random_axes(Random& random, einfold_operation operation, Index most_volume, Index unit = 1) {
  const Index b = operation == EINFOLD_PRODUCT ? 1 : 0;
  const Index a = operation == EINFOLD_ZERO ? 0 : 1;
  std::vector<Axis> roles{{1, a, 0, 1}};
  if (operation == EINFOLD_SUM || b == 1) roles.push_back({1, 1, b, 0});
  if (b == 1) roles.push_back({1, 0, 1, 1});
  std::ranges::shuffle(roles, random);
  if (b == 1 && between(random, 0, 2) == 0) roles.push_back({1, 1, 1, 1});
  Axes axes;
  for (const Axis& role : roles) {
    const Index room =
        std::min<Index>(most_volume / volume_of(axes), roles.size() == 1 ? 40000 : 1500);
    const Index most = std::max<Index>(room >> between(random, 0, 7), 1);
    add_group(random, between(random, (most + 1) / 2, most), role, unit, axes);
  }
  const bool shuffled = between(random, 0, 3) != 0;
  for (const StrideOf tensor : tensors) scatter(random, axes, tensor, shuffled);
  return axes;
}

class KernelTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (GetParam() == std::string("cpu")) return;
    const DeviceCensus census = count_devices(Place::cuda);
    if (census.count == 0) GTEST_SKIP() << census.reason;
    id_ = {Place::cuda, 0};
    forced_.emplace("EINFOLD_GPU_KERNEL", std::string(GetParam()).substr(std::strlen("cuda_")));
  }

  // Some tensors start one element past their allocation's alignment. What lies between and around
  // the elements of c must stay as it was.
  void check(KernelSpec spec, bool accumulate, Random& random) const {
    std::array<std::vector<Number>, 3> values;
    std::array<Index, 3> origins{};
    const std::array dtypes{spec.input_type, spec.input_type, spec.output_type};
    for (size_t i = 0; i < 3; ++i) {
      const Reach reach = reach_of(spec.axes, tensors[i]);
      origins[i] = (between(random, 0, 2) == 0 ? 1 : 4) - reach.low;
      values[i].resize(origins[i] + reach.high + 2);
      const bool is_signed = kind_of(dtypes[i]) >= Kind::signed_integer;
      for (Number& value : values[i]) {
        const auto bits = static_cast<Index>(random() >> 8);
        value = Number(static_cast<double>((bits % 4) - (is_signed ? 1 : 0)),
                       static_cast<double>((bits / 4 % 3) - 1));
      }
      values[i] = as_numbers(as_type(values[i], dtypes[i]), dtypes[i]);
    }

    const auto isas = cpu::supported_isas();
    const ScopedVariable isa("EINFOLD_CPU_ISA",
                             std::string(isas[values[0].size() / 4 % isas.size()]->name));
    const Device device(id_);
    const Queue queue(device);
    std::array<Memory, 3> memories;
    std::array<std::byte*, 3> addresses{};
    Bytes bytes;
    for (size_t i = 0; i < 3; ++i) {
      bytes = as_type(values[i], dtypes[i]);
      memories[i] = device.allocate(count_of(bytes));
      addresses[i] = memories[i].get() + (origins[i] * size_of(dtypes[i]));
      queue.copy({memories[i].get(), bytes.data(), count_of(bytes), 1, 0, 0, 1});
      queue.synchronize();
    }
    const Memory workspace = device.allocate(spec.workspace_bytes + 1);
    queue.launch(Kernel(device, spec), {spec.operation == EINFOLD_ZERO ? nullptr : addresses[0],
                                        spec.operation == EINFOLD_PRODUCT ? addresses[1] : nullptr,
                                        addresses[2], workspace.get(), accumulate ? 1 : 0});
    queue.copy({bytes.data(), memories[2].get(), count_of(bytes), 1, 0, 0, 0});
    queue.synchronize();

    apply_plainly(spec, accumulate, &values[0][origins[0]], &values[1][origins[1]],
                  &values[2][origins[2]]);
    std::string shown = concat(name_of(spec.input_type), " workspace ", spec.workspace_bytes);
    for (const Axis& x : spec.axes) shown += concat(" ", x.extent, ":", x.a, ",", x.b, ",", x.c);
    const DType dtype = spec.output_type;
    ASSERT_TRUE(as_numbers(bytes, dtype) == as_numbers(as_type(values[2], dtype), dtype)) << shown;
  }

  Place place() const { return id_.place; }

 private:
  static void apply_plainly(const KernelSpec& spec, bool accumulate, const Number* a,
                            const Number* b, Number* c) {
    Axes axes = spec.axes;
    axes.push_back({1, 0, 0, 0});
    const Axis row = axes.front();
    const auto each = [&](const auto& visit) {
      for_each_row(axes, 0, volume_of(axes), [&](Offsets at, Index count) {
        for (; count > 0; --count, at.a += row.a, at.b += row.b, at.c += row.c) visit(at);
      });
    };
    if (!accumulate) each([&](const Offsets& at) { c[at.c] = 0; });
    if (spec.operation == EINFOLD_ZERO) return;
    each([&](const Offsets& at) {
      c[at.c] += spec.operation == EINFOLD_PRODUCT ? a[at.a] * b[at.b] : a[at.a];
    });
  }

  DeviceId id_;
  std::optional<ScopedVariable> forced_;
};

TEST_P(KernelTest, SumsAndProductsMatchPlainLoopsOnAnyStrides) {
  using enum DType;
  constexpr std::array dtypes{float32, float64, complex64, float32,    float64, complex64,
                              int8,    uint16,  int32,     complex128, int64,   boolean};
  Random random(1);
  const bool on_gpu = place() != Place::host;
  for (int trial = 0; trial < (on_gpu ? 240 : 160) && !HasFailure(); ++trial) {
    const DType dtype = dtypes[trial % dtypes.size()];
    const auto operation = trial % 7 == 0 ? EINFOLD_SUM : EINFOLD_PRODUCT;
    const Axes axes =
        random_axes(random, operation, Index{1} << (on_gpu ? 22 : 18), trial % 8 < 4 ? 4 : 1);
    KernelSpec spec{operation, dtype, dtype, simplify(axes), 0, 1 + (trial % 3)};
    spec.workspace_bytes =
        wanted_workspace(place(), spec) >> (trial % 5 == 0 ? between(random, 1, 14) : 0);
    check(spec, between(random, 0, 1) == 1, random);
  }
}

TEST_P(KernelTest, ShortFloatsAreSummedInSinglePrecisionAndRoundedOnce) {
  if (!gpu::reads_short_floats(place())) GTEST_SKIP() << "this device is given float32";
  Random random(4);
  for (int trial = 0; trial < 160 && !HasFailure(); ++trial) {
    const DType from = trial % 2 == 0 ? DType::float16 : DType::bfloat16;
    const DType to = trial % 3 == 0 ? DType::float32 : from;
    const auto operation = trial % 7 == 0 ? EINFOLD_SUM : EINFOLD_PRODUCT;
    const Axes axes = random_axes(random, operation, Index{1} << 22, trial % 8 < 4 ? 4 : 1);
    KernelSpec spec{operation, from, to, simplify(axes)};
    spec.workspace_bytes =
        wanted_workspace(place(), spec) >> (trial % 5 == 0 ? between(random, 1, 14) : 0);
    check(spec, to != from && between(random, 0, 1) == 1, random);
  }
}

TEST_P(KernelTest, CopiesConvertBetweenAllTypesOnAnyStrides) {
  Random random(2);
  for (int trial = 0; trial < 2 * dtype_count * dtype_count && !HasFailure(); ++trial) {
    const auto to = static_cast<DType>(trial % dtype_count);
    const int pair = trial / dtype_count;
    const DType from = pair < dtype_count ? static_cast<DType>(pair) : to;
    const auto operation = pair == dtype_count ? EINFOLD_ZERO : EINFOLD_CONVERT;
    const Axes axes = random_axes(random, operation, from == to ? 20000 : 300);
    check({operation, from, to, simplify(axes), 0, 2}, false, random);
  }
}

TEST_P(KernelTest, ACopyCanAddSinglePrecisionToDouble) {
  Random random(3);
  for (int trial = 0; trial < 20 && !HasFailure(); ++trial) {
    const DType from = trial % 2 == 0 ? DType::float32 : DType::complex64;
    const DType to = trial % 2 == 0 ? DType::float64 : DType::complex128;
    const Axes axes = random_axes(random, EINFOLD_CONVERT, 20000);
    check({EINFOLD_CONVERT, from, to, simplify(axes), 0, 2}, true, random);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, KernelTest,
                         testing::Values("cpu", "cuda_any", "cuda_dot", "cuda_skinny", "cuda_tiled",
                                         "cuda_boxed", "cuda_split", "cuda_blas"),
                         [](const auto& named) { return std::string(named.param); });

}  // namespace
}  // namespace einfold
