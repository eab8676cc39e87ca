# A libFuzzer target for each parser, under ASan and UBSan. It is a project apart, for clang, and
# compiles only the sources that the parsers need. `make fuzz` builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(einfold_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)
include_directories(${root}/include ${root}/src ${root}/cli)
add_compile_options(-O1 -gline-tables-only -ffunction-sections -fdata-sections
  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Wno-deprecated-declarations)
# Some of the sources also hold code that no parser calls, and that needs the rest of the library.
add_link_options(-fsanitize=fuzzer,address,undefined LINKER:--gc-sections LINKER:-z,start-stop-gc)

include(${root}/cmake/dependencies.cmake)
set(parsers
  src/base/axes src/base/dtype src/base/json src/base/parallel src/base/sizes src/base/text
  src/expr/expression src/expr/network src/expr/subscripts src/expr/symmetry
  src/machine/option_values src/machine/settings cli/arguments
  src/contract/checkpoint/digest src/contract/spread/grid
  src/contract/checkpoint/state_file src/contract/schedule/piece src/path/tree
  src/contract/schedule/packing src/contract/schedule/sparse_job src/expr/sparsity
  src/linalg/checkpoint/saved_steps
  src/store/array src/store/byte_stream src/store/file src/store/formats src/store/inflater
  src/store/matrix_market src/store/npy src/store/npz src/store/scatter src/store/text_cells
  src/store/text_dialect src/store/text_matrix src/store/text_number src/store/text_reader
  src/store/sparse/frostt src/store/sparse/sparse_array src/store/sparse/sparse_npz)
list(TRANSFORM parsers REPLACE "(.+)" "${root}/\\1.cpp")
add_library(parsers OBJECT ${parsers} harness.cpp)
set_target_properties(parsers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(parsers PUBLIC einfold_json ZLIB::ZLIB ${CMAKE_DL_LIBS})

file(GLOB targets CONFIGURE_DEPENDS *_fuzz.cpp)
foreach(source IN LISTS targets)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE parsers)
endforeach()
