# What the plug-ins may use too: base, the CPU's kernels and the GPU's pure choices.
file(GLOB kernel_sources CONFIGURE_DEPENDS base/*.cpp device/cpu/*.cpp device/cpu/*/*.cpp
  device/gpu/*.cpp)
add_library(einfold_kernels STATIC ${kernel_sources})
target_include_directories(einfold_kernels PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(einfold_kernels PUBLIC Threads::Threads
  PRIVATE einfold_json ${CMAKE_DL_LIBS})
# OpenBLAS is not linked: device/cpu/blas_library.cpp loads it.
target_include_directories(einfold_kernels SYSTEM PRIVATE
  $<TARGET_PROPERTY:einfold_blas,INTERFACE_INCLUDE_DIRECTORIES>)
# Strict ISO mode may otherwise keep a product and its sum as two instructions.
file(GLOB isa_sources device/cpu/isa_*.cpp)
set_property(SOURCE ${isa_sources} PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
# These let their loops become vectors, and change no result.
file(GLOB lane_sources device/cpu/lanes/*.cpp)
set_property(SOURCE ${lane_sources} PROPERTY COMPILE_OPTIONS
  -fno-math-errno -fno-trapping-math -fno-strict-aliasing -ffp-contract=off -ftree-vectorize
  $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=cheap>)

file(GLOB core_sources CONFIGURE_DEPENDS
  expr/*.cpp path/*.cpp device/*.cpp ranks/*.cpp machine/*.cpp store/*.cpp store/*/*.cpp
  runtime/*.cpp contract/*.cpp contract/*/*.cpp linalg/*.cpp linalg/*/*.cpp decompose/*.cpp
  array/*.cpp array/*/*.cpp doctor/*.cpp api/*.cpp)
add_library(einfold_core OBJECT ${core_sources})
target_link_libraries(einfold_core PUBLIC einfold_kernels einfold_json ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_property(SOURCE api/c_api.cpp PROPERTY COMPILE_DEFINITIONS EINFOLD_VERSION="${PROJECT_VERSION}")
set_property(SOURCE array/primitives/fft_kernel.cpp PROPERTY COMPILE_OPTIONS -isystem${pocketfft_folder})
set_property(SOURCE array/primitives/keys.cpp array/primitives/sort_avx2.cpp array/primitives/sort_avx512.cpp
  PROPERTY COMPILE_OPTIONS -ftree-vectorize $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
einfold_compile_in_units(einfold_kernels)
einfold_compile_in_units(einfold_core)
einfold_precompile_headers(einfold_core)

add_library(einfold SHARED api/shared/fork_safe_statics.cpp)
target_link_options(einfold PRIVATE
  LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)
target_link_libraries(einfold PRIVATE einfold_core)
target_include_directories(einfold PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(einfold INTERFACE cxx_std_20)
# A wheel would hold a copy of the library for each link to it.
if(NOT SKBUILD)
  set_target_properties(einfold PROPERTIES SOVERSION 0)
endif()
# The pool's threads outlive any dlclose.
target_link_options(einfold PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_property(TARGET einfold PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(einfold::einfold ALIAS einfold)
install(TARGETS einfold EXPORT einfold LIBRARY DESTINATION lib)
