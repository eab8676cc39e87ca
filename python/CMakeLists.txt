# From Python 3.12 on, a wheel has the stable ABI, and serves every later Python.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(EINFOLD_SANITIZE)
  set(keep_symbols NOSTRIP)
endif()
set(nanobind_library nanobind-static)
if(SKBUILD_SABI_COMPONENT)
  set(stable_abi STABLE_ABI)
  set(nanobind_library nanobind-static-abi3)
endif()
nanobind_add_module(_core ${keep_symbols} ${stable_abi} NOMINSIZE NB_SUPPRESS_WARNINGS
  native/linalg.cpp native/module.cpp native/decompose.cpp native/doctor.cpp native/ranks.cpp native/tensors.cpp native/xla.cpp)
include(${PROJECT_SOURCE_DIR}/cmake/xla.cmake)
einfold_use_xla(native/xla.cpp)
target_sources(_core PRIVATE native/arrays.cpp native/array_dlpack.cpp native/kernels.cpp
  native/gradient.cpp)
target_sources(_core PRIVATE native/array_object.cpp native/array_shortcuts.cpp
  native/array_algorithms.cpp)
target_compile_options(${nanobind_library} PRIVATE -w)
target_link_libraries(_core PRIVATE einfold::einfold)
if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION .)
  install(FILES ${PROJECT_SOURCE_DIR}/include/einfold/tile.h DESTINATION include/einfold)
endif()

# With links to the sources beside it, build/<preset>/python is an importable package.
set(package ${PROJECT_BINARY_DIR}/python/einfold)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS einfold/*.py einfold/_adapters einfold/_tracing einfold/numpy)
list(APPEND sources ${PROJECT_SOURCE_DIR}/include)
foreach(target IN LISTS sources CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  get_filename_component(name ${target} NAME)
  file(CREATE_LINK ${target} ${package}/${name} SYMBOLIC)
endforeach()
