# The hip plug-in. CMake's own HIP language fails with Debian's ROCm, so hipcc is a custom command.
set(EINFOLD_HIP AUTO CACHE STRING "Build the hip plug-in: ON, OFF or AUTO")
set(EINFOLD_HIP_ARCHITECTURES "" CACHE STRING "The AMD GPUs to compile for; cmake/gpus.cmake has the default")
if(NOT EINFOLD_HIP)
  return()
endif()

find_program(EINFOLD_HIPCC hipcc PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin)
get_filename_component(rocm "${EINFOLD_HIPCC}/../.." ABSOLUTE)
find_path(EINFOLD_HIP_INCLUDE hip/hip_runtime_api.h HINTS ${rocm}/include PATHS /opt/rocm/include)
find_library(EINFOLD_HIP_LIBRARY amdhip64 HINTS ${rocm}/lib PATHS /opt/rocm/lib)
if(EINFOLD_HIPCC AND NOT EINFOLD_HIP_ARCHITECTURES)
  einfold_hip_architectures(EINFOLD_HIP_ARCHITECTURES ${EINFOLD_HIPCC})
endif()
if(NOT (EINFOLD_HIPCC AND EINFOLD_HIP_INCLUDE AND EINFOLD_HIP_LIBRARY AND EINFOLD_HIP_ARCHITECTURES))
  set(level FATAL_ERROR)
  if(EINFOLD_HIP STREQUAL AUTO)
    set(level STATUS)
  endif()
  message(${level} "Not building the hip plug-in, which needs hipcc, libamdhip64 and a GPU that they know")
  return()
endif()

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp ../portable/*.cpp)
list(APPEND host_sources ../launcher.cpp ../modules.cpp ../table.cpp ../vendor.cpp)
file(GLOB kernels CONFIGURE_DEPENDS ../portable/*.cu)
list(APPEND kernels ../copy.cu ../dense_elementwise.cu ../dot.cu ../eigh_merge.cu ../skinny.cu ../tiled.cu)

list(TRANSFORM EINFOLD_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE flags)
list(APPEND flags -std=c++20 -O2 -fPIC -fvisibility=hidden -D__HIP_PLATFORM_AMD__ -Wall
  $<$<BOOL:${EINFOLD_WERROR}>:-Werror>)
foreach(folder include src plugins)
  list(APPEND flags -I${PROJECT_SOURCE_DIR}/${folder})
endforeach()
foreach(kernel IN LISTS kernels)
  get_filename_component(kernel ${kernel} ABSOLUTE)
  get_filename_component(name ${kernel} NAME)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d
    COMMAND ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd ${CMAKE_CXX_COMPILER_LAUNCHER} ${EINFOLD_HIPCC}
            ${flags} -MD -MF ${object}.d -x hip -c ${kernel} -o ${object}
    COMMENT "Building HIP object ${name}.o" COMMAND_EXPAND_LISTS VERBATIM)
  list(APPEND objects ${object})
endforeach()

einfold_add_plugin(hip ${host_sources} ${objects})
list(JOIN EINFOLD_HIP_ARCHITECTURES " " names)
set_property(SOURCE probe.cpp PROPERTY COMPILE_DEFINITIONS EINFOLD_ARCHITECTURES="${names}")
target_compile_definitions(einfold_hip PRIVATE __HIP_PLATFORM_AMD__)
target_compile_options(einfold_hip PRIVATE -Wno-unused-result)  # of the calls that only free
target_include_directories(einfold_hip SYSTEM PRIVATE ${EINFOLD_HIP_INCLUDE})

# The plug-in links no runtime. Unless a framework has brought one, the core loads this empty library.
file(CONFIGURE OUTPUT hip_runtime.c CONTENT "typedef int nothing;")
add_library(einfold_hip_runtime MODULE ${CMAKE_CURRENT_BINARY_DIR}/hip_runtime.c)
target_link_libraries(einfold_hip_runtime PRIVATE ${EINFOLD_HIP_LIBRARY})
target_link_options(einfold_hip_runtime PRIVATE LINKER:--no-as-needed)
set_target_properties(einfold_hip_runtime PROPERTIES OUTPUT_NAME hip_runtime PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${EINFOLD_PLUGIN_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(einfold_hip einfold_hip_runtime)
install(TARGETS einfold_hip_runtime LIBRARY DESTINATION lib/einfold)
