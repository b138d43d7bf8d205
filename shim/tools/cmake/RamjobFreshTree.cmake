# On Windows and macOS, makes ramjob the launcher of a new build tree. Any other tree stays as it is, since a
# new launcher would rebuild all of it. CMake gets this file as CMAKE_PROJECT_INCLUDE_BEFORE, from
# RamjobInitialCache.cmake or scikit-build-core. It lives in the shim directory, beside Ramjob.cmake and the binary.
#
# Everything that the tree needs is copied to .cmake/ramjob in it, so the tree still builds when ramjob is gone.

set(_ramjob_name ramjob)
if(CMAKE_HOST_WIN32)
  set(_ramjob_name ramjob.exe)
endif()

if("$CACHE{CMAKE_PROJECT_INCLUDE_BEFORE}" MATCHES "/RamjobFreshTree\\.cmake$")
  unset(CMAKE_PROJECT_INCLUDE_BEFORE CACHE)
  # Compilers and toolkits must be found as themselves, and not as their shims.
  if(CMAKE_HOST_WIN32)
    string(REGEX REPLACE "[^;]*[/\\]ramjob-shims[/\\][^/\\;]+[/\\]bin;" "" _ramjob_path "$ENV{PATH}")
  else()
    string(REGEX REPLACE "[^:]*/ramjob-shims/[^/:]+/bin:" "" _ramjob_path "$ENV{PATH}")
  endif()
  set(ENV{PATH} "${_ramjob_path}")
  # The package may have set the same variable earlier on CMake's command line. Its value is restored.
  execute_process(COMMAND "${CMAKE_CURRENT_LIST_DIR}/${_ramjob_name}" caller-words
    OUTPUT_VARIABLE _ramjob_words ENCODING UTF8 ERROR_QUIET)
  string(REPLACE ";" "\\;" _ramjob_words "${_ramjob_words}")
  string(REGEX MATCHALL "\n-DCMAKE_PROJECT_INCLUDE_BEFORE[:=][^\n]*" _ramjob_theirs "${_ramjob_words}")
  list(FILTER _ramjob_theirs EXCLUDE REGEX "/RamjobFreshTree\\.cmake$")
  if(_ramjob_theirs)
    list(GET _ramjob_theirs -1 _ramjob_theirs)
    string(REGEX REPLACE "^\n-D[A-Z_:]*=" "" _ramjob_theirs "${_ramjob_theirs}")
    set(CMAKE_PROJECT_INCLUDE_BEFORE "${_ramjob_theirs}" CACHE STRING "")
    foreach(_ramjob_file IN LISTS _ramjob_theirs)
      include("${_ramjob_file}" NO_POLICY_SCOPE)
    endforeach()
  endif()
endif()

if(CMAKE_VERSION VERSION_LESS 3.21 OR NOT IS_ABSOLUTE "${CMAKE_BINARY_DIR}" OR EXISTS "${CMAKE_BINARY_DIR}/CMakeCache.txt")
  return()
endif()
set(_ramjob_dir "${CMAKE_BINARY_DIR}/.cmake/ramjob")
# A tree may have lost its cache and kept its objects.
if(EXISTS "${CMAKE_BINARY_DIR}/cmake_install.cmake" AND NOT EXISTS "${_ramjob_dir}")
  return()
endif()

file(READ "${CMAKE_CURRENT_LIST_DIR}/Ramjob.cmake" _ramjob_module)
file(WRITE "${_ramjob_dir}/Ramjob.cmake"
  "set(RAMJOB_EXECUTABLE \"\${CMAKE_CURRENT_LIST_DIR}/${_ramjob_name}\" CACHE FILEPATH \"The ramjob binary\")\n${_ramjob_module}")
if(CMAKE_HOST_WIN32)
  # ninja starts no script there, and a batch file would change the arguments.
  file(COPY_FILE "${CMAKE_CURRENT_LIST_DIR}/ramjob.exe" "${_ramjob_dir}/ramjob.exe" ONLY_IF_DIFFERENT)
else()
  file(REMOVE "${_ramjob_dir}/ramjob")
  file(WRITE "${_ramjob_dir}/ramjob" "#!/bin/sh
# Runs a compiler through ramjob in a build that uses ramjob, and otherwise by itself.
case $PATH in */ramjob-shims/*) ramjob=${CMAKE_CURRENT_LIST_DIR}/ramjob ;; *) ramjob= ;; esac
ramjob=\${_RAMJOB_LAUNCHER:-$ramjob}
[ -x \"$ramjob\" ] && exec \"$ramjob\" \"$@\"
exec \"$@\"
")
  file(CHMOD "${_ramjob_dir}/ramjob" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  # On a noexec mount the script cannot run, but a link to the binary can.
  execute_process(COMMAND test -x "${_ramjob_dir}/ramjob" RESULT_VARIABLE _ramjob_status)
  if(_ramjob_status EQUAL 1)
    file(CREATE_LINK "${CMAKE_CURRENT_LIST_DIR}/ramjob" "${_ramjob_dir}/ramjob" SYMBOLIC)
  endif()
endif()

# The module must be included each time that the tree is generated, and these variables are the least used of
# CMake's ways to do that. They are set last, since a cache entry would hide one that the project or its toolchain
# file sets.
function(_ramjob_keep_in_tree module)
  get_property(enabled GLOBAL PROPERTY ENABLED_LANGUAGES)
  foreach(language C CXX OBJC OBJCXX CUDA Fortran)
    set(variable "CMAKE_USER_MAKE_RULES_OVERRIDE_${language}")
    list(FIND enabled "${language}" index)
    if(index GREATER -1 AND NOT DEFINED "${variable}")
      set("${variable}" "${module}" CACHE FILEPATH "Adds ramjob as a launcher")
      include("${module}")
    endif()
  endforeach()
endfunction()
cmake_language(EVAL CODE
  "cmake_language(DEFER DIRECTORY [==[${CMAKE_SOURCE_DIR}]==] CALL _ramjob_keep_in_tree [==[${_ramjob_dir}/Ramjob.cmake]==])")
# HIP has no such variable.
if(NOT DEFINED CMAKE_HIP_COMPILER_LAUNCHER AND NOT DEFINED ENV{CMAKE_HIP_COMPILER_LAUNCHER})
  set(CMAKE_HIP_COMPILER_LAUNCHER "${_ramjob_dir}/${_ramjob_name}" CACHE STRING "Compiler launcher for HIP")
endif()
