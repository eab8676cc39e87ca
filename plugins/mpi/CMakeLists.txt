# The plug-ins for ranks: one for MPI's standard ABI, one for each other ABI whose mpicc is found,
# and one for hwloc.
function(einfold_add_c_plugin name source)
  add_library(einfold_${name} MODULE ${source})
  target_include_directories(einfold_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  set_target_properties(einfold_${name} PROPERTIES C_STANDARD 11
    OUTPUT_NAME ${name} PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${EINFOLD_PLUGIN_DIR})
  add_dependencies(einfold einfold_${name})
  install(TARGETS einfold_${name} LIBRARY DESTINATION lib/einfold)
endfunction()

set(EINFOLD_MPI_COMPILERS mpicc mpicc.openmpi mpicc.mpich CACHE STRING "The mpicc of each MPI")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.c "#include <mpi.h>
#if defined(OPEN_MPI)
the_abi_is_openmpi
#elif defined(MPICH_NUMVERSION)
the_abi_is_mpich
#endif\n")
foreach(compiler IN LISTS EINFOLD_MPI_COMPILERS)
  execute_process(COMMAND ${compiler} -E ${CMAKE_CURRENT_BINARY_DIR}/probe.c
    OUTPUT_VARIABLE expanded ERROR_QUIET)
  string(REGEX MATCH "the_abi_is_([a-z]+)" found "${expanded}")
  set(abi ${CMAKE_MATCH_1})
  if(NOT found OR TARGET einfold_${abi})
    continue()
  endif()
  string(REGEX MATCH "\"([^\"]*)/mpi\\.h\"" found "${expanded}")
  message(STATUS "Building the ${abi} plug-in with ${CMAKE_MATCH_1}/mpi.h")
  # It links no MPI. The core loads the site's own first, whatever that is called.
  einfold_add_c_plugin(${abi} mpi.c)
  target_include_directories(einfold_${abi} SYSTEM PRIVATE ${CMAKE_MATCH_1})
endforeach()

einfold_add_c_plugin(mpi_abi mpi.c)
target_include_directories(einfold_mpi_abi PRIVATE standard_abi)

# With these, users build the plug-in for any other MPI.
configure_file(mpi.c ${EINFOLD_PLUGIN_DIR}/source/mpi.c COPYONLY)
configure_file(${PROJECT_SOURCE_DIR}/include/einfold/mpi_plugin.h
  ${EINFOLD_PLUGIN_DIR}/source/einfold/mpi_plugin.h COPYONLY)
install(DIRECTORY ${EINFOLD_PLUGIN_DIR}/source DESTINATION lib/einfold)

find_path(HWLOC_INCLUDE_DIR hwloc.h)
find_library(HWLOC_LIBRARY hwloc)
if(HWLOC_INCLUDE_DIR AND HWLOC_LIBRARY)
  einfold_add_c_plugin(hwloc ../hwloc/locality.c)
  target_include_directories(einfold_hwloc SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
  target_link_libraries(einfold_hwloc PRIVATE ${HWLOC_LIBRARY})
endif()
