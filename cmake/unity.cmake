# Most of a source's compile time goes into the standard library, so neighbours in one folder are
# compiled as one unit. That more than halves a cold build. Their private names must differ.
set(EINFOLD_UNIT_SOURCES 8 CACHE STRING "How many sources are compiled as one unit")

function(einfold_compile_in_units target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    get_filename_component(source ${source} ABSOLUTE)
    get_filename_component(folder ${source} DIRECTORY)
    file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${folder})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    list(LENGTH in_${folder} count)
    list(APPEND in_${folder} ${source})
    math(EXPR unit "${count} / ${EINFOLD_UNIT_SOURCES}")
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder}_${unit})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes every included source for a header.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# The sanitizers' builds are unoptimized, so parsing is most of their time. Other builds go without:
# they would gain little, lose their compiler cache, and no longer notice a missing #include.
function(einfold_precompile_headers target)
  if(NOT EINFOLD_SANITIZE)
    return()
  endif()
  set(headers algorithm chrono cmath complex condition_variable filesystem functional map memory mutex
    numeric optional random ranges set span sstream string thread unordered_map variant vector
    nlohmann/json.hpp ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()
