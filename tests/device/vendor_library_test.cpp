// The search for a vendor's library. The sim plug-in, under other names, stands in for one.
#include "device/gpu/vendor_library.h"

#include "base/loader.h"
#include "base/text.h"
#include "device/plugins.h"
#include "store/file.h"
#include "support/testing.h"

namespace einfold {
namespace {

class VendorLibrary : public testing::Test {
 protected:
  // Of a library that no earlier test has loaded.
  std::string title() const { return concat("cuMock", number); }
  std::string file(int version = 13) const { return concat("libcumock", number, ".so.", version); }
  std::string put(const std::string& folder, size_t bytes = std::string::npos) const {
    return root.write(folder + "/" + file(), read_text_file(plugin_path("sim")).substr(0, bytes));
  }
  std::string found() const { return gpu::SharedLibrary(title(), {13}).path(); }
  std::string failure() const {
    return error_of(EINFOLD_ERROR_SETUP, [&] { found(); });
  }

  static inline int count = 0;
  int number = ++count;
  TemporaryFolder root;
  std::string top = std::filesystem::canonical(root.path());
};

TEST_F(VendorLibrary, IsFoundInAToolkitACondaEnvironmentOrAWheel) {
  const std::vector<std::pair<const char*, std::string>> places{
      {"CUDA_HOME", "lib64"},
      {"CUDA_PATH", "targets/x86_64-linux/lib"},
      {"CONDA_PREFIX", "lib"},
      {"CONDA_PREFIX", "lib/python3.12/site-packages/nvidia/cu13/lib"},
      {"VIRTUAL_ENV", "lib/python3.10/site-packages/nvidia/PACKAGE/lib"},
      {"PYTHONPATH", "nvidia/cu13/lib"},
      {"LD_LIBRARY_PATH", "."}};
  for (auto [variable, folder] : places) {
    number = ++count;
    if (const size_t at = folder.find("PACKAGE"); at != std::string::npos) {
      folder.replace(at, 7, lowercase(title()));
    }
    const std::string path = put(folder);
    const ScopedVariable place(variable, top);
    EXPECT_EQ(found(), std::filesystem::canonical(path)) << variable;
  }
}

TEST_F(VendorLibrary, IsTakenFromBesideOneThatTheProcessHasLoaded) {
  put("toolkit/lib64");
  const ScopedVariable toolkit("CUDA_HOME", top + "/toolkit");
  const std::string beside = put("framework");
  const std::string loaded = root.write("framework/libcudart.so.0", read_text_file(beside));
  ASSERT_NE(open_library(loaded).handle, nullptr);
  EXPECT_EQ(found(), std::filesystem::canonical(beside));
}

TEST_F(VendorLibrary, IsNamedWithThePlacesSearchedAndOtherVersions) {
  root.write("lib64/" + file(12), "");
  const ScopedVariable toolkit("CUDA_HOME", top);
  EXPECT_THAT(failure(), testing::AllOf(HasSubstr(concat(title(), " (", file(), ") did not load")),
                                        HasSubstr("cannot open shared object file"),
                                        testing::ContainsRegex("Searched: [^\n]*" + top + "/lib64"),
                                        HasSubstr(concat("built for: ", top, "/lib64/", file(12))),
                                        HasSubstr("CUDA_HOME")));
}

TEST_F(VendorLibrary, OfAnotherVersionServesOnlyWhereTheFirstIsMissing) {
  root.write("lib64/" + file(12), read_text_file(plugin_path("sim")));
  const ScopedVariable toolkit("CUDA_HOME", top);
  EXPECT_EQ(gpu::SharedLibrary(title(), {13, 12}).version(), 12);
  put("lib64");
  EXPECT_EQ(gpu::SharedLibrary(title(), {13, 12}).version(), 13);
}

TEST_F(VendorLibrary, ThatIsDamagedIsPassedOverUnlessTheUserChoseIt) {
  put("damaged/lib", 5000);
  put("good/lib");
  const ScopedVariable first("CUDA_HOME", top + "/damaged");
  const ScopedVariable second("CONDA_PREFIX", top + "/good");
  {
    const ScopedVariable chosen("LD_LIBRARY_PATH", top + "/damaged/lib");
    EXPECT_THAT(failure(), HasSubstr(concat("damaged/lib/", file(), ": the file is cut short")));
  }
  EXPECT_THAT(found(), HasSubstr("good/lib"));
}

TEST_F(VendorLibrary, ThatLacksARoutineIsNamedByItsPath) {
  put("old");
  const ScopedVariable place("LD_LIBRARY_PATH", top + "/old");
  const gpu::SharedLibrary library(title(), {13});
  EXPECT_NE(library.find<void*>("einfold_device_plugin"), nullptr);
  EXPECT_THAT(error_of(EINFOLD_ERROR_SETUP, [&] { library.find<void*>("cumockNew_64"); }),
              HasSubstr(concat("old/", file(), " lacks cumockNew_64")));
}

}  // namespace
}  // namespace einfold
