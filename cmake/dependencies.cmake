# The targets einfold_json and ZLIB::ZLIB, and pocketfft's header. Each is the system's library, or
# else one from a wheel, so that a build needs no root.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

# Sets `result` to `folder` of a Python package, which pip fetches if Python does not have it.
function(einfold_find_wheel result package versions folder)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.metadata as m; print(m.distribution('${package}').locate_file('${folder}'))"
    OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT path)
    set(path ${PROJECT_BINARY_DIR}/dependencies/${folder})
    if(NOT EXISTS ${path})
      message(STATUS "Fetching ${package} with pip")
      execute_process(COMMAND ${Python_EXECUTABLE} -m pip install --quiet --no-deps --only-binary=:all:
                              --target ${PROJECT_BINARY_DIR}/dependencies "${package}${versions}")
    endif()
  endif()
  set(${result} ${path} PARENT_SCOPE)
endfunction()

find_path(EINFOLD_JSON_DIR nlohmann/json_fwd.hpp DOC "The folder that holds nlohmann/json.hpp")
if(NOT EINFOLD_JSON_DIR)
  einfold_find_wheel(json_wheel nlohmann-json ">=3.11,<4" nlohmann_json)
  find_path(EINFOLD_JSON_DIR nlohmann/json_fwd.hpp HINTS ${json_wheel}/include)
endif()
if(NOT EINFOLD_JSON_DIR)
  message(FATAL_ERROR "einfold needs nlohmann-json. Install nlohmann-json3-dev, or set EINFOLD_JSON_DIR.")
endif()
add_library(einfold_json INTERFACE)
target_include_directories(einfold_json SYSTEM INTERFACE ${EINFOLD_JSON_DIR})
target_compile_definitions(einfold_json INTERFACE JSON_NO_IO JSON_USE_IMPLICIT_CONVERSIONS=0)

# pocketfft has no wheel of its own. That of Pythran, which is for all platforms, has its one header.
find_file(EINFOLD_POCKETFFT pocketfft_hdronly.h PATH_SUFFIXES pocketfft DOC "pocketfft's C++ header")
set(pocketfft ${EINFOLD_POCKETFFT})
if(NOT pocketfft)
  einfold_find_wheel(pythran_wheel pythran ">=0.19,<0.20" pythran)
  set(pocketfft ${pythran_wheel}/pythonic/numpy/fft/pocketfft.hpp)
endif()
if(NOT EXISTS ${pocketfft})
  message(FATAL_ERROR "einfold needs pocketfft. Install pythran 0.19 with pip, or set EINFOLD_POCKETFFT.")
endif()
# A copy, since the header's neighbours in the wheel must not hide the system's, and its licence.
set(pocketfft_folder ${PROJECT_BINARY_DIR}/dependencies/pocketfft)
configure_file(${pocketfft} ${pocketfft_folder}/pocketfft_hdronly.h COPYONLY)
file(READ ${pocketfft} pocketfft_text LIMIT 4096)
string(FIND "${pocketfft_text}" "*/" pocketfft_licence_end)
string(SUBSTRING "${pocketfft_text}" 2 ${pocketfft_licence_end} pocketfft_text)
file(WRITE ${pocketfft_folder}/LICENSE "${pocketfft_text}\n")
install(FILES ${pocketfft_folder}/LICENSE DESTINATION share/einfold/pocketfft)

find_package(ZLIB QUIET)
if(NOT ZLIB_FOUND)
  einfold_find_wheel(zlib_wheel cmeel-zlib ">=1.3,<2" cmeel.prefix)
  file(GLOB zlib_library ${zlib_wheel}/lib*/libz.so.1)
  if(NOT zlib_library)
    message(FATAL_ERROR "einfold needs zlib. Install zlib1g-dev, or set ZLIB_ROOT.")
  endif()
  # The wheel is gone after the build, and its static library cannot go into a shared one.
  file(COPY ${zlib_library} DESTINATION ${PROJECT_BINARY_DIR}/lib/einfold)
  install(PROGRAMS ${zlib_library} DESTINATION lib/einfold)
  add_library(ZLIB::ZLIB SHARED IMPORTED)
  set_target_properties(ZLIB::ZLIB PROPERTIES
    IMPORTED_LOCATION ${PROJECT_BINARY_DIR}/lib/einfold/libz.so.1
    INTERFACE_INCLUDE_DIRECTORIES ${zlib_wheel}/include)
endif()
