if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75)  # for CMake's own test, which finds the compiler's version
  enable_language(CUDA)
  einfold_cuda_architectures(CMAKE_CUDA_ARCHITECTURES ${CMAKE_CUDA_COMPILER_VERSION})
else()
  enable_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.5)
  set(level FATAL_ERROR)
  if(EINFOLD_CUDA STREQUAL AUTO)
    set(level WARNING)
  endif()
  message(${level} "The cuda plug-in needs CUDA 12.5 or later, and nvcc is ${CMAKE_CUDA_COMPILER_VERSION}.")
  return()
endif()
find_package(CUDAToolkit REQUIRED)

# Before 3.25.2, CMake does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu nvidia/*.cpp nvidia/*.cu portable/*.cpp portable/*.cu)
einfold_add_plugin(cuda ${sources})
list(JOIN CMAKE_CUDA_ARCHITECTURES " " names)
set_property(SOURCE nvidia/probe.cpp PROPERTY COMPILE_DEFINITIONS EINFOLD_ARCHITECTURES="${names}")
target_link_libraries(einfold_cuda PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
if(EINFOLD_WERROR)
  target_compile_options(einfold_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

# One more place where cuBLAS and cuSOLVER are looked for.
set_property(TARGET einfold_cuda APPEND PROPERTY INSTALL_RPATH ${CUDAToolkit_LIBRARY_DIR})
