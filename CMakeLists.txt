cmake_minimum_required(VERSION 3.22)
project(einfold VERSION 0.1.0 LANGUAGES C CXX)

option(EINFOLD_TESTS "Build the tests and benchmarks" OFF)
option(EINFOLD_PYTHON "Build the Python extension" OFF)
option(EINFOLD_WERROR "Treat warnings as errors" OFF)
set(EINFOLD_CUDA AUTO CACHE STRING "Build the cuda plug-in: ON, OFF or AUTO")
set(EINFOLD_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wshadow>")
# GCC 12 sees overlapping and unbounded copies in ordinary std::string and std::vector code.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
# Clang sees deprecated calls inside GCC 12's std::stable_sort.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-deprecated-declarations>")
# Warnings are the business of the build without sanitizers.
if(EINFOLD_WERROR AND NOT EINFOLD_SANITIZE)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()
if(EINFOLD_SANITIZE)
  add_compile_options(-fsanitize=${EINFOLD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${EINFOLD_SANITIZE})
endif()

# The build tree has the layout of an installation: bin/, lib/, and the plug-ins in lib/einfold/.
# In a wheel, all of that is inside the Python package.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/einfold;$ORIGIN/lib;$ORIGIN/../lib;$ORIGIN/../lib/einfold")
set(EINFOLD_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/einfold)

find_package(Threads REQUIRED)
include(cmake/dependencies.cmake)
include(cmake/gpus.cmake)
include(cmake/openblas.cmake)
include(cmake/unity.cmake)

add_subdirectory(src)
add_subdirectory(plugins)
add_subdirectory(cli)
if(EINFOLD_PYTHON)
  add_subdirectory(python)
endif()
if(EINFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
