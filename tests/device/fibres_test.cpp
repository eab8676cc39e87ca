// Every device's product of fibres against plain loops, on integer-valued data and so exactly.
#include "device/fibres.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <numeric>
#include <random>

#include "base/text.h"
#include "device/cpu/convert.h"
#include "device/cpu/isa.h"
#include "device/plugins.h"
#include "support/testing.h"

// Tests are compiled in groups, so these names need a namespace of their own.
namespace einfold::fibres_test {
namespace {

using Number = std::complex<double>;
using Numbers = std::vector<Number>;
using Indices = std::vector<Index>;

// The extents of the dense axes by their role, and the pattern.
struct Case {
  DType dtype = DType::float64;
  Indices batch{}, m{}, n{}, k{};
  Indices counts{};  // of each parent's children
  bool has_b = true;
  bool is_plain = false;  // contiguous and aligned, as the fastest loops need
};

template <class T>
std::vector<std::byte> converted(const std::vector<T>& values, DType from, DType to) {
  std::vector<std::byte> bytes(values.size() * size_of(to));
  cpu::row_converter(from, to)(reinterpret_cast<const std::byte*>(values.data()), 1, bytes.data(),
                               1, count_of(values));
  return bytes;
}

Numbers numbers_in(const std::vector<std::byte>& bytes, DType dtype) {
  Numbers numbers(bytes.size() / size_of(dtype));
  cpu::row_converter(dtype, DType::complex128)(
      bytes.data(), 1, reinterpret_cast<std::byte*>(numbers.data()), 1, count_of(numbers));
  return numbers;
}

class FibreThreadsTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const std::string name = GetParam();
    if (name != "cpu") id_ = {name == "sim" ? Place::sim : Place::cuda, 0};
    if (id_.place == Place::cuda) {
      const DeviceCensus census = count_devices(Place::cuda);
      if (census.count == 0) GTEST_SKIP() << census.reason;
    }
    device_.emplace(id_);
    queue_.emplace(*device_);
  }

  Index between(Index low, Index high) {
    return std::uniform_int_distribution<Index>(low, high)(random_);
  }
  bool one_in(Index count) { return between(1, count) == 1; }

  Indices random_counts(Index parents, Index most, Index heavy = 0) {
    Indices counts(parents);
    for (Index& count : counts) count = one_in(5) ? 0 : between(1, most);
    for (int i = 0; i < 3 && heavy > 0; ++i) counts[between(0, parents - 1)] = heavy >> i;
    return counts;
  }

  DType random_type() {
    using enum DType;
    constexpr std::array all{boolean, int8,    uint16,  int32,     int64,     float32,
                             float32, float64, float64, complex64, complex128};
    return all.at(between(0, count_of(all) - 1));
  }

  // Changes the data before it is used.
  using Spoil = std::function<void(Numbers& a, Numbers& b)>;

  // With a tolerance, the data is not integers. It is relative to the sum of the terms' magnitudes.
  void check(const Case& given, double tolerance = 0, const Spoil& spoil = {}) {
    memories_.clear();
    FibreProduct product{.dtype = given.dtype,
                         .index_type = one_in(2) ? DType::int32 : DType::int64,
                         .parents = count_of(given.counts),
                         .origin = between(0, 1),
                         .accumulate = one_in(3),
                         .threads = static_cast<int>(between(1, 4))};
    const bool has_starts = std::ranges::count(given.counts, 1) < product.parents;
    Indices starts{has_starts ? between(0, 3) * 1000 / 7 : 0};
    for (const Index count : given.counts) starts.push_back(starts.back() + count);
    product.children = starts.back() - starts[0] + (one_in(4) ? between(0, 5000) : 0);
    if (has_starts) product.starts = upload_indices(starts, product.origin, product.index_type);

    const auto add = [&](const Indices& extents, Index a, Index b, Index c) {
      for (const Index extent : extents)
        product.axes.push_back({extent, a, given.has_b ? b : 0, c});
    };
    add(given.batch, 1, 1, 1), add(given.k, 1, 1, 0), add(given.n, 0, 1, 1), add(given.m, 1, 0, 1);
    product.a_stride = lay_out(product.axes, &Axis::a, given.is_plain);
    std::array<Indices, 3> offsets{Indices(starts.back())};
    for (Index child = 0; child < starts.back(); ++child)
      offsets[0][child] = child * product.a_stride;
    offsets[1] = address(product, &Axis::b, starts.back(), given.is_plain);
    offsets[2] = address(product, &Axis::c, product.parents, given.is_plain);

    std::array<Numbers, 3> values;
    std::array<Index, 3> origins{};
    for (size_t i = 0; i < 3; ++i) {
      const Reach reach = reach_of(product.axes, std::array{&Axis::a, &Axis::b, &Axis::c}[i]);
      origins[i] = (given.is_plain || one_in(2) ? 4 : 1) - reach.low;
      const Index last = offsets[i].empty() ? 0 : std::ranges::max(offsets[i]);
      values[i] = random_numbers(origins[i] + last + reach.high + 2, given.dtype, tolerance > 0);
    }
    if (spoil) spoil(values[0], values[1]);
    std::array<std::byte*, 3> data{};
    for (size_t i = 0; i < 3; ++i) data[i] = upload(values[i], DType::complex128, given.dtype);
    const Index bytes = size_of(given.dtype);
    product.a = data[0] + (origins[0] * bytes);
    product.b = given.has_b ? data[1] + (origins[1] * bytes) : nullptr;
    product.c = data[2] + (origins[2] * bytes);
    product.workspace_bytes = wanted_workspace(id_.place, product) * between(0, 3) / 2;
    product.workspace =
        memories_.emplace_back(device_->allocate(product.workspace_bytes + 1)).get();

    const auto isas = cpu::supported_isas();
    const ScopedVariable isa("EINFOLD_CPU_ISA",
                             std::string(isas[between(0, count_of(isas) - 1)]->name));
    multiply_fibres(*queue_, product);
    const Numbers found = download(data[2], count_of(values[2]), given.dtype);

    Numbers& sums = values[2];
    std::vector<double> sizes(sums.size(), 1);
    std::vector<Offsets> positions;
    for (Odometer at(product.axes); count_of(positions) < volume_of(product.axes); at.advance())
      positions.push_back({origins[0] + at->a, origins[1] + at->b, origins[2] + at->c});
    const bool is_real = kind_of(given.dtype) != Kind::complex;
    // As pairs of doubles, since these loops are not optimized.
    const auto* a = reinterpret_cast<const double*>(values[0].data());
    const auto* b = reinterpret_cast<const double*>(values[1].data());
    const Number one = 1;
    const Offsets* end = positions.data() + positions.size();
    for (Index parent = 0; parent < product.parents; ++parent) {
      auto* c = reinterpret_cast<double*>(sums.data() + offsets[2][parent]);
      double* size = sizes.data() + offsets[2][parent];
      for (const Offsets* at = positions.data(); at != end && !product.accumulate; ++at)
        c[2 * at->c] = c[(2 * at->c) + 1] = 0;
      for (Index child = starts[parent]; child < starts[parent + 1]; ++child) {
        const Offsets own{offsets[0][child], offsets[1][child]};
        for (const Offsets* at = positions.data(); at != end; ++at) {
          const double* x = a + (2 * (own.a + at->a));
          const double* y =
              given.has_b ? b + (2 * (own.b + at->b)) : reinterpret_cast<const double*>(&one);
          c[2 * at->c] += (x[0] * y[0]) - (x[1] * y[1]);
          if (!is_real) c[(2 * at->c) + 1] += (x[0] * y[1]) + (x[1] * y[0]);
          if (tolerance > 0) size[at->c] += std::abs(x[0] * y[0]);
        }
      }
    }
    compare(product, found, sums, sizes, tolerance);
  }

  static void compare(const FibreProduct& product, const Numbers& found, const Numbers& sums,
                      const std::vector<double>& sizes, double tolerance) {
    // Integers wrap.
    const Numbers expected =
        kind_of(product.dtype) >= Kind::real
            ? sums
            : numbers_in(converted(integers_of(sums), DType::int64, product.dtype), product.dtype);
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i] == expected[i]) continue;
      if (std::isnan(expected[i].real()) && std::isnan(found[i].real())) continue;
      if (std::isfinite(sizes[i]) && std::abs(found[i] - expected[i]) <= tolerance * sizes[i])
        continue;
      FAIL() << "element " << i << " is " << found[i] << ", not " << expected[i] << ", for "
             << describe(product);
    }
  }

 private:
  static Indices integers_of(const Numbers& numbers) {
    Indices integers;
    for (const Number& number : numbers) integers.push_back(static_cast<Index>(number.real()));
    return integers;
  }

  static std::string describe(const FibreProduct& product) {
    std::string text =
        concat(name_of(product.dtype), ", ", product.parents, " parents, ", product.children,
               " children, workspace ", product.workspace_bytes, ", axes");
    for (const Axis& axis : product.axes)
      text += concat(" ", axis.extent, ":", axis.a, ",", axis.b, ",", axis.c);
    return text;
  }

  Numbers random_numbers(Index count, DType dtype, bool has_fractions) {
    Numbers numbers(count);
    const Index least = kind_of(dtype) >= Kind::signed_integer ? -1 : 0;
    for (Number& number : numbers) {
      const auto bits = static_cast<Index>(random_() >> 8);
      number = Number(has_fractions ? std::ldexp(static_cast<double>(bits), -56)
                                    : static_cast<double>((bits % 4) + least),
                      static_cast<double>((bits / 4 % 3) - 1));
      // Most sums of booleans would be true.
      if (dtype == DType::boolean && bits / 16 % 4 != 0) number = 0;
      if (dtype == DType::boolean) number.imag(0);
    }
    return numbers_in(converted(numbers, DType::complex128, dtype), dtype);
  }

  // Any order, with gaps and reversed axes now and then. Returns the elements that they span.
  Index lay_out(Axes& axes, StrideOf tensor, bool is_plain) {
    if (!is_plain && one_in(2)) std::ranges::shuffle(axes, random_);
    Index stride = !is_plain && one_in(8) ? 2 : 1;
    for (Axis& axis : axes) {
      if (axis.*tensor == 0) continue;
      axis.*tensor = !is_plain && one_in(12) ? -stride : stride;
      stride *= axis.extent + (!is_plain && one_in(8) ? 1 : 0);
    }
    return stride;
  }

  // Gives b or c its strides and coordinates, and returns each item's offset.
  Indices address(FibreProduct& product, StrideOf tensor, Index items, bool is_plain) {
    Addressing& addressing = tensor == &Axis::b ? product.in_b : product.in_c;
    const Index stride = lay_out(product.axes, tensor, is_plain);
    const Index digits = is_plain ? static_cast<Index>(tensor == &Axis::b) : between(0, 3);
    Indices places(items);
    std::iota(places.begin(), places.end(), 0);
    if (digits == 0) addressing.stride = stride;
    if (digits > 0) std::ranges::shuffle(places, random_);
    if (digits > 0 && tensor == &Axis::b) {
      for (Index& place : places) place %= 50;
    }
    for (Index digit = 0, unit = 1; digit < digits; ++digit, unit *= 5) {
      Indices indices = places;
      for (Index& index : indices) index = digit + 1 < digits ? index / unit % 5 : index / unit;
      const Index origin = between(0, 2);
      addressing.add({upload_indices(indices, origin, product.index_type), origin, unit * stride});
    }
    for (Index& place : places) place *= stride;
    return places;
  }

  const void* upload_indices(Indices indices, Index origin, DType type) {
    for (Index& index : indices) index += origin;
    return upload(indices, DType::int64, type);
  }

  template <class T>
  std::byte* upload(const std::vector<T>& values, DType from, DType to) {
    const std::vector<std::byte> bytes = converted(values, from, to);
    const Index count = count_of(bytes);
    std::byte* data = memories_.emplace_back(device_->allocate(std::max<Index>(count, 1))).get();
    if (count == 0) return data;
    const Memory pinned = device_->allocate_pinned(count);
    std::ranges::copy(bytes, pinned.get());
    queue_->copy({data, pinned.get(), count, 1, 0, 0, 1});
    queue_->synchronize();
    return data;
  }

  Numbers download(const std::byte* data, Index count, DType dtype) {
    const Index bytes = count * size_of(dtype);
    const Memory pinned = device_->allocate_pinned(bytes);
    queue_->copy({pinned.get(), data, bytes, 1, 0, 0, 0});
    queue_->synchronize();
    return numbers_in({pinned.get(), pinned.get() + bytes}, dtype);
  }

  std::mt19937_64 random_{19};
  DeviceId id_;
  std::optional<Device> device_;
  std::optional<Queue> queue_;
  std::vector<Memory> memories_;
};

// A real GPU has more kernels, and CI has none.
int rounds_on(std::string_view device, int rounds) {
  if (device == "cpu") return rounds;
  return device == "sim" ? rounds / 4 : 3 * rounds;
}

TEST_P(FibreThreadsTest, MultipliesAnyAxes) {
  for (int round = 0; round < rounds_on(GetParam(), 160) && !HasFailure(); ++round) {
    Case given{.dtype = random_type(), .has_b = !one_in(6), .is_plain = one_in(4)};
    for (Index room = 400; room > 1 && !one_in(4);) {
      Indices& role = *std::array{&given.batch, &given.m, &given.n, &given.k}[between(0, 3)];
      if (!given.has_b && &role == &given.n) continue;
      role.push_back(between(1, one_in(2) ? std::min<Index>(room, 9) : room));
      room /= role.back();
    }
    given.counts = one_in(6) ? Indices(between(1, 70), 1) : random_counts(between(1, 20), 9);
    check(given);
  }
}

TEST_P(FibreThreadsTest, MultipliesASparseMatrixByAnyColumns) {
  for (int round = 0; round < rounds_on(GetParam(), 40) && !HasFailure(); ++round) {
    Case given{.dtype = random_type(), .is_plain = true};
    (one_in(4) ? given.batch : given.n) = {one_in(2) ? between(1, 260) : Index{4} << between(0, 6)};
    given.counts = random_counts(between(1, 60), Index{1} << between(0, 5));
    check(given);
  }
  check({.n = {3}, .counts = random_counts(3000, 3)});
  check({.n = {8}, .counts = Indices(5, 0)});
}

TEST_P(FibreThreadsTest, MultipliesGatheredMatrices) {
  for (int round = 0; round < rounds_on(GetParam(), 24) && !HasFailure(); ++round) {
    Case given{.dtype = random_type(), .is_plain = one_in(3)};
    given.m = one_in(3) ? Indices{between(2, 9), between(2, 9)} : Indices{between(4, 90)};
    given.n = {between(4, 70)};
    if (one_in(4)) (one_in(2) ? given.k : given.batch) = {between(2, 3)};
    given.counts = random_counts(between(1, 3), 40);
    check(given);
  }
  for (int round = 0; round < rounds_on(GetParam(), 4) && !HasFailure(); ++round) {
    check({.dtype = round % 2 == 0 ? DType::float32 : DType::float64,
           .m = {between(60, 130) * 2},
           .n = {between(110, 140)},
           .counts = {between(1, 40), 0, round < 2 ? 270 : 33},
           .is_plain = one_in(2)});
  }
}

TEST_P(FibreThreadsTest, SharesOutParentsWithMostOfTheChildren) {
  for (int round = 0; round < rounds_on(GetParam(), 16) && !HasFailure(); ++round) {
    Case given{.dtype = random_type(), .is_plain = one_in(2)};
    if (!one_in(4)) (one_in(4) ? given.k : given.n) = {between(1, 10) * 4};
    given.counts = random_counts(between(1, 300), 5, between(8000, 16000));
    check(given);
  }
  for (int round = 0; round < rounds_on(GetParam(), 3) && !HasFailure(); ++round) {
    check({.dtype = round % 3 == 0 ? DType::float64 : DType::float32,
           .m = {round < 3 ? between(60, 70) : between(100, 140)},
           .n = {round < 3 ? between(60, 70) : between(100, 140)},
           .counts = {3, between(4100, 4500), 0, 20}});
  }
}

TEST_P(FibreThreadsTest, KeepsSinglePrecision) {
  check({.dtype = DType::float32, .m = {128}, .n = {128}, .counts = {300, 40}}, 1e-6);
}

// The split product of float32 cannot take such numbers, and must notice.
TEST_P(FibreThreadsTest, KeepsInfinitiesAndTinyNumbersToThemselves) {
  const Case square{.dtype = DType::float32, .m = {130}, .n = {120}, .counts = {70, 35, 50}};
  check(square, 0, [](Numbers& a, Numbers& b) {
    a[a.size() / 2] = std::numeric_limits<double>::infinity();
    a[a.size() * 7 / 8] = std::numeric_limits<double>::quiet_NaN();
    b[b.size() / 3] = -std::numeric_limits<double>::infinity();
  });
  check({.dtype = DType::float32, .m = {130}, .n = {120}, .counts = {70, 0}}, 1e-6,
        [](Numbers& a, Numbers& b) {
          for (Number& number : a) number *= 0x1p-124;
          for (Number& number : a) number = static_cast<float>(number.real());
          for (Number& number : b) number *= 0x1p124;
        });
}

INSTANTIATE_TEST_SUITE_P(Devices, FibreThreadsTest, testing::Values("cpu", "sim", "cuda"),
                         [](const auto& device) { return std::string(device.param); });

}  // namespace
}  // namespace einfold::fibres_test
