# Routes the compiles of a new build tree through ramjob, and leaves any other tree as it is, since a new
# launcher would rebuild all of it. The cmake shim passes this file with -C, and scikit-build-core as
# CMAKE_PROJECT_INCLUDE_BEFORE. It lives in the shim directory, beside Ramjob.cmake and a link to the binary.
#
# All that the tree needs is copied into it, so it still builds when ramjob is gone.

if("$CACHE{CMAKE_PROJECT_INCLUDE_BEFORE}" MATCHES "/RamjobFreshTree\\.cmake$")
  unset(CMAKE_PROJECT_INCLUDE_BEFORE CACHE)
  # Compilers and toolkits must be found as themselves, and not as their shims.
  string(REGEX REPLACE "[^:]*/ramjob-shims/[^/:]+/bin:" "" _ramjob_path "$ENV{PATH}")
  set(ENV{PATH} "${_ramjob_path}")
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
  "set(RAMJOB_EXECUTABLE \"\${CMAKE_CURRENT_LIST_DIR}/ramjob\" CACHE FILEPATH \"The ramjob binary\")\n${_ramjob_module}")
file(WRITE "${_ramjob_dir}/ramjob" "#!/bin/sh
# Runs a compiler through ramjob, or by itself if ramjob is gone.
ramjob=\${_RAMJOB_LAUNCHER:-${CMAKE_CURRENT_LIST_DIR}/ramjob}
[ -x \"$ramjob\" ] && exec \"$ramjob\" \"$@\"
exec \"$@\"
")
file(CHMOD "${_ramjob_dir}/ramjob" PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# Of CMake's ways to include a file, these are the least used. One that is set already is left alone.
foreach(_ramjob_language C CXX CUDA HIP)
  if(NOT DEFINED CMAKE_USER_MAKE_RULES_OVERRIDE_${_ramjob_language})
    set(CMAKE_USER_MAKE_RULES_OVERRIDE_${_ramjob_language} "${_ramjob_dir}/Ramjob.cmake" CACHE FILEPATH "Adds ramjob as a launcher")
  endif()
endforeach()
