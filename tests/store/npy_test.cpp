#include "store/npy.h"

#include "support/testing.h"

namespace einfold {
namespace {

TEST(Npy, HeadersRoundTripAndAlignTheData) {
  const TemporaryFolder folder;
  for (const std::vector<Index>& shape :
       {std::vector<Index>{}, {3}, {2, 0}, std::vector<Index>(64, 1)}) {
    const std::string text = format_npy_header(DType::complex64, shape);
    const NpyHeader header =
        read_npy_header(File::open(folder.write("a.npy", text + std::string(24, '\0'))));
    EXPECT_EQ(header.shape, shape);
    EXPECT_EQ(header.dtype, DType::complex64);
    EXPECT_EQ(header.data_offset, count_of(text));
    EXPECT_EQ(header.data_offset % 64, 0);
  }
}

TEST(Npy, ReadsTheDictionariesOfOtherWriters) {
  const NpyHeader header =
      parse_npy_dictionary(R"({"shape":(2L,3L),u'fortran_order':True,'descr':'>i2'})", "a.npy");
  EXPECT_EQ(header.strides(), (std::vector<Index>{1, 2}));
  EXPECT_EQ(header.dtype, DType::int16);
  EXPECT_TRUE(header.swapped);
}

TEST(Npy, EveryTruncationIsAnErrorThatNamesTheFile) {
  const TemporaryFolder folder;
  const std::string whole = format_npy_header(DType::int8, {2, 3}) + "123456";
  for (size_t length = 0; length < whole.size(); ++length) {
    const File file = File::open(folder.write("a.npy", whole.substr(0, length)));
    EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [&] { read_npy_header(file); }), HasSubstr("a.npy"));
  }
  const std::string text = "{'descr': '<f8', 'fortran_order': False, 'shape': (2, 3), }";
  for (size_t length = 0; length < text.size(); ++length) {
    const std::string start = text.substr(0, length);
    EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [&] { parse_npy_dictionary(start, "a.npy"); }),
                HasSubstr("a.npy has a damaged"));
  }
}

TEST(Npy, AShapeThatOverflowsIsAnError) {
  const TemporaryFolder folder;
  const File file =
      File::open(folder.write("a.npy", format_npy_header(DType::int8, {GiB, GiB, 16})));
  EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE, [&] { read_npy_header(file); }), HasSubstr("2^61"));
}

}  // namespace
}  // namespace einfold
