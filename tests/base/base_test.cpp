#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/errors.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/scalars.h"
#include "support/testing.h"

namespace einfold {
namespace {

// Every finite value survives a round trip, and every point between two goes to the right one.
template <class Short>
void expect_rounding_to_nearest_even() {
  const auto bits_of = [](double value) { return unsigned{Short::from(value).bits}; };
  const auto value_of = [](unsigned bits) {
    return double{Short{static_cast<std::uint16_t>(bits)}.value()};
  };
  for (unsigned bits = 0; bits < Short::infinity; ++bits) {
    const double value = value_of(bits);
    const double step =
        bits + 1 < Short::infinity ? value_of(bits + 1) - value : value - value_of(bits - 1);
    const double tie = value + (step / 2);
    const std::array found{bits_of(value), bits_of(-value), bits_of(std::nextafter(tie, 0)),
                           bits_of(tie), bits_of(std::nextafter(tie, HUGE_VAL))};
    ASSERT_EQ(found, (std::array{bits, bits | 0x8000U, bits, bits + (bits % 2), bits + 1}));
  }
  EXPECT_EQ(Short::from(1e300).value(), HUGE_VALF);
  EXPECT_EQ(Short::from(-HUGE_VAL).value(), -HUGE_VALF);
  EXPECT_TRUE(std::isnan(Short::from(std::nan("")).value()));
}

TEST(Scalars, Float16RoundsToNearestEven) {
  expect_rounding_to_nearest_even<Float16>();
  EXPECT_EQ(Float16{0x3C00}.value(), 1);
  EXPECT_EQ(Float16{0x7BFF}.value(), 65504);
  EXPECT_EQ(Float16{1}.value(), 0x1p-24F);
}

TEST(Scalars, BFloat16IsTheUpperHalfOfAFloat) {
  expect_rounding_to_nearest_even<BFloat16>();
  for (std::uint32_t bits = 0; bits <= BFloat16::infinity; ++bits) {
    ASSERT_EQ(BFloat16{static_cast<std::uint16_t>(bits)}.value(), std::bit_cast<float>(bits << 16));
  }
}

TEST(Scalars, CastsFollowNumPy) {
  EXPECT_EQ(cast_scalar<std::int8_t>(300.7), 44);
  EXPECT_EQ(cast_scalar<std::int32_t>(-2.9F), -2);
  EXPECT_EQ(cast_scalar<std::uint64_t>(0x1p63), std::uint64_t{1} << 63);
  EXPECT_EQ(cast_scalar<double>(Bool{7}), 1);
  EXPECT_EQ(cast_scalar<Bool>(std::complex<float>(0, 2)).byte, 1);
}

TEST(DTypes, PromotionFollowsNumPy) {
  using enum DType;
  const std::vector<std::array<DType, 3>> table{
      {boolean, boolean, boolean}, {boolean, int8, int8},         {uint8, int8, int16},
      {uint32, int8, int64},       {uint64, int8, float64},       {int8, float16, float16},
      {int16, float16, float32},   {int32, float32, float64},     {float16, bfloat16, float32},
      {bfloat16, uint8, bfloat16}, {int16, complex64, complex64}, {float64, complex64, complex128}};
  for (const auto& [first, second, expected] : table) {
    EXPECT_EQ(name_of(promote(std::array{first, second})), name_of(expected));
    EXPECT_EQ(name_of(promote(std::array{second, first})), name_of(expected));
  }
}

TEST(DTypes, NamesRoundTrip) {
  for (int number = 0; number < dtype_count; ++number) {
    const auto dtype = static_cast<DType>(number);
    EXPECT_EQ(parse_dtype(name_of(dtype)), dtype);
  }
  EXPECT_THAT(error_of(EINFOLD_ERROR_TYPE, [] { parse_dtype("float128"); }), HasSubstr("float64"));
}

TEST(Sizes, VolumesAreChecked) {
  const auto volume = [](const std::vector<Index>& shape) { return checked_volume(shape, 8, "x"); };
  EXPECT_EQ(volume({GiB, 1024}), Index{1} << 43);
  EXPECT_EQ(volume({3, 0}), 0);
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [&] { volume({GiB, GiB, GiB}); }), HasSubstr("2^61"));
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [&] { volume({2, -1}); }), HasSubstr("negative"));
}

TEST(Sizes, SharesAreEvenAndCoverTheTotal) {
  for (const Index total : {Index{0}, Index{5}, Index{1000}, size_limit}) {
    EXPECT_EQ(share_begin(total, 7, 0), 0);
    EXPECT_EQ(share_begin(total, 7, 7), total);
    for (Index part = 0; part < 7; ++part) {
      const Index share = share_begin(total, 7, part + 1) - share_begin(total, 7, part);
      EXPECT_TRUE(share == total / 7 || share == ceil_div(total, 7)) << total;
    }
  }
}

TEST(Text, AFigureThatRoundsUpTakesTheNextUnit) {
  EXPECT_EQ(format_bytes(9999 * KiB), "9999 KiB");
  EXPECT_EQ(format_bytes((10000 * KiB) - 1), "9.766 MiB");
  EXPECT_EQ(format_seconds(999e-6), "999 us");
  EXPECT_EQ(format_seconds(999.7e-6), "1 ms");
  EXPECT_EQ(format_seconds(0.9997), "1 s");
}

TEST(Json, RoundTrips) {
  const std::string text =
      R"({"a": [1, -2.5, 9007199254740993, true, null], "\"\né": {}, "c": []})";
  EXPECT_EQ(format_json(parse_json(text, "x")), text);
  EXPECT_EQ(format_json(parse_json("\xEF\xBB\xBF\r\n \"\\ud83d\\ude00\\t\"", "x")), "\"😀\\t\"");
  EXPECT_EQ(whole_number(parse_json("4e0", "x")), 4);
  EXPECT_EQ(format_json({HUGE_VAL, 4.0, "a\xFF"}), "[null, 4, \"a\uFFFD\"]");
}

TEST(Json, ReadsWhatPythonAndPeopleWrite) {
  EXPECT_EQ(format_json(parse_json("[NaN, -Infinity, 04, 4., .5, \"NaN\t\\\"\"]", "x")),
            R"([null, null, 4, 4, 0.5, "NaN\t\""])");
  const Json labels = parse_json("[\"\\ud800\", \"\\udc00\", \"\xE9\", \"\xE8\"]", "x");
  EXPECT_EQ(labels.get<std::set<std::string>>().size(), 4);
}

TEST(Json, ErrorsNameThePlace) {
  const auto error = [](const std::string& text) {
    return error_of(EINFOLD_ERROR_VALUE, [&] { parse_json(text, "net.json"); });
  };
  EXPECT_THAT(
      error("{\n  \"a\" 1}"),
      HasSubstr("net.json, line 2, column 7, at '1}': unexpected number literal; expected ':'"));
  EXPECT_THAT(error(std::string(100000, '[')), HasSubstr("nesting"));
  EXPECT_THAT(error("[NaN, 4..5]"), HasSubstr("column 9"));
  const std::string whole = R"({"a": ["\u00e9\n", 1.5]})";
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(error(whole.substr(0, length)), HasSubstr(concat("column ", length + 1, ":")));
  }
}

TEST(Parallel, RunsEachTaskOnceAndPassesErrorsOn) {
  const auto failing = [](Index task, int) {
    if (task == 50) fail_setup("task 50");
  };
  EXPECT_EQ(error_of(EINFOLD_ERROR_SETUP, [&] { parallel_for(100, 4, failing); }), "task 50");
  std::vector<std::atomic<int>> runs(1000);
  parallel_for(count_of(runs), 4, [&](Index task, int) { ++runs[task]; });
  for (const std::atomic<int>& count : runs) ASSERT_EQ(count, 1);
}

}  // namespace
}  // namespace einfold
