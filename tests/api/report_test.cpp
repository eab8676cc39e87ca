// What programs written against the first release do with a Report.
#include <gtest/gtest.h>

#include "einfold/linalg.hpp"

namespace einfold {
namespace {

TEST(ReleasedReport, ItsSummaryReadsAsASharedPointer) {
  EXPECT_TRUE(Report{}.summary == nullptr);
  const Report report =
      linalg::dry_run({linalg::Operation::qr}, {Tensor{.dtype = DType::float64, .shape = {9, 9}}});
  const std::shared_ptr<const Report::Summary> summary = report.summary;
  ASSERT_NE(summary, nullptr);
  EXPECT_EQ(summary.get(), report.summary.get());
  EXPECT_EQ(summary->json, report.json());
}

}  // namespace
}  // namespace einfold
