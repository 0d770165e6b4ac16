# Copies `library` into `folder`, with the shared libraries that it needs but those of C and C++.
#
# The loader keeps one library for each name. So the copies get names of their own, or Python's ssl module, say,
# could be handed our libcrypto in place of the one that it was built for.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")

set(sources "${library}" ${needed})
set(names libtrainer.so)
set(replacements)
foreach(source IN LISTS needed)
  cmake_path(GET source FILENAME name)
  string(REPLACE ".so" "-trainer.so" own_name ${name})
  list(APPEND names ${own_name})
  list(APPEND replacements --replace-needed ${name} ${own_name})
endforeach()

file(MAKE_DIRECTORY "${folder}")
foreach(source name IN ZIP_LISTS sources names)
  set(copy "${folder}/${name}")
  execute_process(COMMAND "${strip}" -o "${copy}" "${source}" COMMAND_ERROR_IS_FATAL ANY)
  foreach(change "--set-soname;${name}" "--set-rpath;$ORIGIN" "${replacements}")
    execute_process(COMMAND "${patchelf}" ${change} "${copy}" COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endforeach()
