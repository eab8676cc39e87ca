#include "store/formats.h"

#include "runtime/open_tensors.h"
#include "support/testing.h"

namespace einfold {
namespace {

const Machine roomy{.devices = {}, .host_budget = GiB};

TEST(Formats, InputsAloneShareOneDecodedCopy) {
  const TemporaryFolder folder;
  const Tensor first = input_file(folder.write("a.csv", "1,2\n3,4\n"));
  const Tensor second = input_file(folder.write("b.csv", "5\n"));
  OpenTensors files(nullptr, {folder.path()});
  const auto storages = files.open(std::array{first, second, first}, {}, roomy, {});
  const auto element = [&](int operand, Index number) {
    const Storage& storage = storages.at(operand);
    double value = 0;
    storage.file->read(&value, sizeof value, storage.file_offset + (number * 8));
    return value;
  };
  EXPECT_EQ((std::array{element(0, 3), element(1, 0)}), (std::array{4.0, 5.0}));
  EXPECT_EQ(storages[0].file_offset, storages[2].file_offset);
}

TEST(Formats, TextThatChangesAfterPlanningIsRefused) {
  const TemporaryFolder folder;
  const Tensor planned = input_file(folder.write("a.csv", "1,2\n3,4\n"));
  for (const char* text : {"1,2\n", "1,2\n3,4\n5,6\n", "1,2,3,4\n", "1,2\n3,4j\n"}) {
    folder.write("a.csv", text);
    EXPECT_THAT(error_of(EINFOLD_ERROR_VALUE,
                         [&] { OpenTensors(nullptr, {}).open({&planned, 1}, {}, roomy, {}); }),
                HasSubstr("a.csv has changed"));
  }
}

TEST(Formats, DecodingNoticesAFileThatShrinksAndARequestToStop) {
  const TemporaryFolder folder;
  const File file = File::open(folder.write("a.csv", "1,2\n3,4\n"));
  const FoundArray array = find_array(file, {});
  const File target = File::scratch(folder.path(), "the copy");
  const Decoding stopped{.should_stop = [] { return true; }};
  error_of(EINFOLD_ERROR_INTERRUPTED, [&] { array.decode({target, 0, 32, stopped}); });
  folder.write("a.csv", "1,2\n");
  EXPECT_THAT(error_of(EINFOLD_ERROR_SETUP, [&] { array.decode({target, 0, 32, {}}); }),
              HasSubstr("a.csv shrank to 4 bytes"));
}

}  // namespace
}  // namespace einfold
