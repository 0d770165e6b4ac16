# trainer_component(NAME [USES component...] [PUBLIC_ONLY] [UNINSTRUMENTED] [HOT regex] [LIBRARIES library...]
#                   [FOLDERS subfolder...])
#
# Makes the object library trainer_NAME from the .cpp files of the current folder and of FOLDERS.
# A component sees the public headers (include/) of those that it USES, and their internal/ headers unless
# it is PUBLIC_ONLY; any other include fails to compile. Sanitizers leave an UNINSTRUMENTED one alone.
# For HOT, see trainer_compile_quickly.
function(trainer_component name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "PUBLIC_ONLY;UNINSTRUMENTED" HOT "USES;LIBRARIES;FOLDERS")
  list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${ARG_FOLDERS})

  add_library(trainer_${name}_public INTERFACE)
  target_include_directories(trainer_${name}_public INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)
  add_library(trainer_${name} OBJECT ${sources})
  target_include_directories(trainer_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(trainer_${name} PUBLIC trainer_${name}_public PRIVATE ${ARG_LIBRARIES})

  if(ARG_UNINSTRUMENTED)
    set_target_properties(trainer_${name} PROPERTIES TRAINER_UNINSTRUMENTED ON)
  else()
    trainer_compile_quickly(trainer_${name} ${ARG_HOT})
  endif()

  set(closure ${name})
  foreach(used IN LISTS ARG_USES)
    target_link_libraries(trainer_${name}_public INTERFACE trainer_${used}_public)
    if(NOT ARG_PUBLIC_ONLY)
      target_link_libraries(trainer_${name} PUBLIC trainer_${used})
    endif()
    get_target_property(further trainer_${used} TRAINER_CLOSURE)
    list(APPEND closure ${further})
  endforeach()
  list(REMOVE_DUPLICATES closure)
  set_target_properties(trainer_${name} PROPERTIES TRAINER_CLOSURE "${closure}")
  set_property(GLOBAL APPEND PROPERTY TRAINER_COMPONENTS ${name})
  set_property(GLOBAL APPEND PROPERTY TRAINER_PUBLIC_FOLDERS ${CMAKE_CURRENT_SOURCE_DIR}/include)
endfunction()

# Links the objects of the named components, and of all that they use, into a target.
function(trainer_link_components target)
  foreach(name IN LISTS ARGN)
    get_target_property(closure trainer_${name} TRAINER_CLOSURE)
    list(APPEND all ${closure})
  endforeach()
  if(core IN_LIST all)
    list(APPEND all backend cpu)  # they define the factories that the core declares
  endif()
  list(REMOVE_DUPLICATES all)
  list(TRANSFORM all PREPEND trainer_)
  target_link_libraries(${target} PRIVATE ${all})
endfunction()

# trainer_compile_quickly(TARGET [HOT])
#
# Most code runs once a file, an epoch or a layer, and full optimisation would double its time to compile. So a
# release gives that only to the sources whose names match the regular expression HOT.
#
# Headers and their templates are most of a file's time. So each folder's sources are compiled as one, but for those
# with options of their own, and the first target precompiles the standard headers. Private names must therefore
# differ within a folder. A strict build does neither, since both hide a missing include and keep files out of ccache.
function(trainer_compile_quickly target)
  get_target_property(sources ${target} SOURCES)
  set(cold ${sources})
  list(FILTER cold EXCLUDE REGEX "/(${ARGN})\\.cpp$")
  if(TRAINER_WERROR AND NOT TRAINER_SANITIZE)
    set_source_files_properties(${cold} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    return()
  endif()

  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  if(cold AND NOT TRAINER_SANITIZE)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  foreach(source IN LISTS sources)
    string(REGEX MATCH "([^/]*)/[^/]*$" folder "${CMAKE_CURRENT_SOURCE_DIR}/${source}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
    if(cold AND NOT TRAINER_SANITIZE AND NOT source IN_LIST cold)
      set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
    endif()
  endforeach()
  get_property(first GLOBAL PROPERTY TRAINER_PRECOMPILING)
  if(first)
    target_precompile_headers(${target} REUSE_FROM ${first})
    target_compile_options(${target} PRIVATE -fPIC)  # in a program too, or those headers would not suit it
  else()
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/standard_headers.hpp)
    set_property(GLOBAL PROPERTY TRAINER_PRECOMPILING ${target})
  endif()
endfunction()
