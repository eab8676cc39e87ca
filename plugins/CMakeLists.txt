function(einfold_add_plugin name)
  add_library(einfold_${name} MODULE ${ARGN})
  target_include_directories(einfold_${name} PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
  target_link_libraries(einfold_${name} PRIVATE einfold_kernels)
  target_link_options(einfold_${name} PRIVATE LINKER:--as-needed
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/plugins/exports.map)
  set_target_properties(einfold_${name} PROPERTIES
    OUTPUT_NAME ${name} PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${EINFOLD_PLUGIN_DIR})
  einfold_compile_in_units(einfold_${name})
  # Whoever asks for the library alone hardly has an AMD GPU to try it on.
  if(NOT name STREQUAL hip)
    add_dependencies(einfold einfold_${name})
  endif()
  install(TARGETS einfold_${name} LIBRARY DESTINATION lib/einfold)
endfunction()

einfold_add_plugin(sim sim/dense.cpp sim/fibres.cpp sim/modules.cpp sim/short_floats.cpp
  sim/simulator.cpp sim/sweep.cpp sim/table.cpp)

add_subdirectory(mpi)

add_subdirectory(gpu/amd)

if(EINFOLD_CUDA STREQUAL AUTO AND EINFOLD_GPUS STREQUAL present)
  einfold_present_nvidia_gpus(present)
  if(NOT present)
    message(STATUS "Not building the cuda plug-in, since nvidia-smi finds no GPU")
    return()
  endif()
endif()
if(EINFOLD_CUDA STREQUAL AUTO)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT EINFOLD_CUDA OR (EINFOLD_CUDA STREQUAL AUTO AND NOT CMAKE_CUDA_COMPILER))
  message(STATUS "Not building the cuda plug-in")
  return()
endif()
add_subdirectory(gpu)
