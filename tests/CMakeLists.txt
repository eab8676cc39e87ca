find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp support/*.cpp api/*.c)
add_executable(einfold_tests ${sources})
target_include_directories(einfold_tests PRIVATE .)
target_link_libraries(einfold_tests PRIVATE einfold_core GTest::gmock GTest::gtest_main)
# Optimizing the tests would take far longer than it saves.
target_compile_options(einfold_tests PRIVATE -O0)
einfold_compile_in_units(einfold_tests)
einfold_precompile_headers(einfold_tests gmock/gmock.h)

# support/faults.cpp makes these fail on demand. The last is operator new.
foreach(function pwrite fallocate fdatasync linkat posix_memalign _Znwm)
  target_link_options(einfold_tests PRIVATE LINKER:--wrap=${function})
endforeach()

# It holds the core, which looks for its plug-ins beside itself. So it goes where the library does.
set_target_properties(einfold_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(einfold_tests einfold)

# A suite whose name has "Slow" in it gets the label.
gtest_discover_tests(einfold_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  TEST_FILTER "-*Slow*.*")
gtest_discover_tests(einfold_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  TEST_FILTER "*Slow*.*" PROPERTIES LABELS slow)

add_subdirectory(stand_ins)
