# The target einfold_blas: SciPy's build of OpenBLAS. It has 64-bit integers, and its symbols carry
# a prefix and a suffix, so that it can share a process with any other BLAS.
set(EINFOLD_OPENBLAS_DIR "" CACHE PATH "The folder of the Python package scipy_openblas64")
set(openblas_dir ${EINFOLD_OPENBLAS_DIR})
if(NOT openblas_dir)
  einfold_find_wheel(openblas_dir scipy-openblas64 ">=0.3.30,<0.4" scipy_openblas64)
endif()
if(NOT EXISTS ${openblas_dir}/lib/libscipy_openblas64_.so)
  message(FATAL_ERROR "einfold needs scipy-openblas64. Install it with pip, or set EINFOLD_OPENBLAS_DIR.")
endif()

# Some of its releases bring their Fortran run-time libraries along.
file(GLOB openblas_libraries ${openblas_dir}/lib/*.so*)
file(COPY ${openblas_libraries} DESTINATION ${EINFOLD_PLUGIN_DIR})
install(PROGRAMS ${openblas_libraries} DESTINATION lib/einfold)
file(GLOB openblas_licence ${openblas_dir}-*.dist-info/LICENSE* ${openblas_dir}-*.dist-info/licenses/LICENSE*)
install(FILES ${openblas_licence} DESTINATION share/einfold/openblas)

add_library(einfold_blas SHARED IMPORTED GLOBAL)
set_target_properties(einfold_blas PROPERTIES
  IMPORTED_LOCATION ${EINFOLD_PLUGIN_DIR}/libscipy_openblas64_.so
  INTERFACE_INCLUDE_DIRECTORIES ${openblas_dir}/include)
