# The host code of the cuda plug-in, against stand-ins for NVIDIA's libraries. It needs only headers.
find_package(CUDAToolkit 12.5 QUIET)
if(NOT CUDAToolkit_FOUND OR EINFOLD_SANITIZE)
  return()
endif()

# They have the real libraries' names, so they must lie where no plug-in looks.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-O0)
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})

add_library(stand_in_cuda SHARED nvidia.cpp)
set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default)

# A symbol is also found in what a library depends on, so these two are empty.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;")
set(version ${CUDAToolkit_VERSION_MAJOR})
foreach(name cublas cusolver)
  add_library(stand_in_${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(stand_in_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version})
  target_link_libraries(stand_in_${name} PUBLIC stand_in_cuda)
  target_link_options(stand_in_${name} PUBLIC LINKER:--no-as-needed)
  math(EXPR version "${version} - 1")
endforeach()

set(host_code vendor.cpp nvidia/blas.cpp nvidia/runtime.cpp nvidia/solver.cpp)
list(TRANSFORM host_code PREPEND ${PROJECT_SOURCE_DIR}/plugins/gpu/)
add_executable(einfold_nvidia_tests nvidia_checks.cpp ${host_code})
set_target_properties(einfold_nvidia_tests PROPERTIES UNITY_BUILD ON)
target_compile_options(einfold_nvidia_tests PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_include_directories(einfold_nvidia_tests PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(einfold_nvidia_tests PRIVATE einfold_kernels stand_in_cublas stand_in_cusolver
  GTest::gtest_main ${CMAKE_DL_LIBS})
gtest_discover_tests(einfold_nvidia_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
