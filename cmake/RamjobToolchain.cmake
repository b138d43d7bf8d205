# The toolchain file of the trees that the first release configured; no new tree gets it. It chooses no
# compiler. It lives in the shim directory, beside Ramjob.cmake and a link to the binary.

if(NOT "$ENV{_RAMJOB_TOOLCHAIN}" STREQUAL "" AND NOT DEFINED RAMJOB_CHAINED_TOOLCHAIN_FILE
    AND "${CMAKE_TOOLCHAIN_FILE}" MATCHES "RamjobToolchain\\.cmake$")
  get_filename_component(_ramjob_chained "$ENV{_RAMJOB_TOOLCHAIN}" ABSOLUTE BASE_DIR "${CMAKE_SOURCE_DIR}")
  set(RAMJOB_CHAINED_TOOLCHAIN_FILE "${_ramjob_chained}" CACHE FILEPATH "The toolchain file that ramjob's stands in for")
endif()

# make and ninja are found as shims, so that a -j that a setup.py guessed does not decide the width.
if(NOT CMAKE_MAKE_PROGRAM AND CMAKE_GENERATOR MATCHES "^Ninja")
  find_program(CMAKE_MAKE_PROGRAM NAMES ninja-build ninja NAMES_PER_DIR NO_CMAKE_FIND_ROOT_PATH)
elseif(NOT CMAKE_MAKE_PROGRAM AND CMAKE_GENERATOR STREQUAL "Unix Makefiles")
  find_program(CMAKE_MAKE_PROGRAM NAMES gmake make NAMES_PER_DIR NO_CMAKE_FIND_ROOT_PATH)
endif()

# Compilers and toolkits are found as themselves, so that cache keys stay what they are without ramjob.
string(REGEX REPLACE "[^:]*/ramjob-shims/[^/:]+/bin:" "" _ramjob_path "$ENV{PATH}")
set(ENV{PATH} "${_ramjob_path}")

if(RAMJOB_CHAINED_TOOLCHAIN_FILE)
  include("${RAMJOB_CHAINED_TOOLCHAIN_FILE}")
  list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES RAMJOB_CHAINED_TOOLCHAIN_FILE)
endif()

set(RAMJOB_EXECUTABLE "${CMAKE_CURRENT_LIST_DIR}/ramjob" CACHE FILEPATH "The ramjob binary")
include("${CMAKE_CURRENT_LIST_DIR}/Ramjob.cmake")
