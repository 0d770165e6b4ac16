# CTest reads this. Each case is a test of its own, so one that is skipped never hides among others that passed.
#
# add_cases(PREFIX PROGRAM FILTER LISTING_OPTIONS PROPERTY VALUE...)
function(add_cases prefix program filter listing_options)
  execute_process(COMMAND ${program} ${filter} ${listing_options} OUTPUT_VARIABLE names ERROR_QUIET)
  if(names STREQUAL "")  # it is not built, or it can't start, and this test then fails
    add_test("${prefix}: all" ${program} ${filter})
    set_tests_properties("${prefix}: all" PROPERTIES ${ARGN})
  endif()
  while(names MATCHES "^([^\n]+)\n(.*)")
    set(name "${CMAKE_MATCH_1}")
    set(names "${CMAKE_MATCH_2}")
    # Catch2 reads a comma, a leading dash and some more as syntax.
    string(REGEX REPLACE "([][,~\"\\-])" "\\\\\\1" escaped "${name}")
    add_test("${prefix}: ${name}" ${program} "${escaped}")
    set_tests_properties("${prefix}: ${name}" PROPERTIES ${ARGN})
  endwhile()
endfunction()
