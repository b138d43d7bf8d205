# Sends every C, C++, Objective-C, CUDA, HIP and Fortran compile and link of a project through ramjob.
#
#   include(Ramjob.cmake)                           anywhere in the project, or
#   cmake -DCMAKE_PROJECT_INCLUDE=/path/Ramjob.cmake     with no change to it
#
# RAMJOB_EXECUTABLE             the binary; found in PATH by default
# RAMJOB_COMPRESS_DEVICE_CODE   ON compresses device code, OFF stores it raw, empty leaves it alone
#
# The module needs CMake 3.21. It acts only once the whole project has been read. So a launcher that the project
# sets is kept, and runs behind ramjob. So is one that the project looks for only while no launcher is set, as
# llama.cpp does with ccache.
include_guard(GLOBAL)

if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "Ramjob.cmake needs CMake 3.21; with this one, set CMAKE_<LANG>_COMPILER_LAUNCHER=ramjob")
endif()

get_property(_ramjob_probing GLOBAL PROPERTY IN_TRY_COMPILE)
get_property(_ramjob_included GLOBAL PROPERTY RAMJOB_INCLUDED)
if(_ramjob_probing OR _ramjob_included)
  return()
endif()
set_property(GLOBAL PROPERTY RAMJOB_INCLUDED TRUE)

cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

find_program(RAMJOB_EXECUTABLE ramjob DOC "The ramjob binary" NO_CMAKE_FIND_ROOT_PATH)
if(NOT RAMJOB_EXECUTABLE)
  message(FATAL_ERROR "ramjob was not found; add it to PATH, or set RAMJOB_EXECUTABLE")
endif()
if(NOT DEFINED RAMJOB_COMPRESS_DEVICE_CODE)
  set(RAMJOB_COMPRESS_DEVICE_CODE "" CACHE STRING "ON compresses device code, OFF stores it raw")
endif()

# Puts `launcher` in front of a target's launcher property.
function(_ramjob_chain target property launcher)
  get_property(existing TARGET "${target}" PROPERTY "${property}")
  list(FILTER existing EXCLUDE REGEX "(^|[/\\])ramjob(\\.exe)?$")
  set_property(TARGET "${target}" PROPERTY "${property}" ${launcher} ${existing})
endfunction()

# Sets `result` to the RULE_LAUNCH_* command of a target. CMake puts that in front of any launcher.
function(_ramjob_rule result target directory property)
  get_property(rule TARGET "${target}" PROPERTY "${property}")
  if(NOT rule)
    get_property(rule DIRECTORY "${directory}" PROPERTY "${property}")
  endif()
  if(NOT rule)
    get_property(rule GLOBAL PROPERTY "${property}")
  endif()
  set("${result}" "${rule}" PARENT_SCOPE)
endfunction()

# Puts `command` into a target's RULE_LAUNCH_* rule, which is shell text. The command goes after any NAME=VALUE
# words at the start, and before the program. A rule with a shell operator is left as it is.
function(_ramjob_chain_rule target property command rule)
  set(assignments "")
  if(rule MATCHES "^ *([A-Z_a-z][0-9A-Z_a-z]*=([^ \"']|\"[^\"]*\"|'[^']*')*( +|$))+")
    set(assignments "${CMAKE_MATCH_0} ")
    string(LENGTH "${CMAKE_MATCH_0}" length)
    string(SUBSTRING "${rule}" ${length} -1 rule)
  endif()
  if(NOT rule MATCHES "[&|;`(]")
    set_property(TARGET "${target}" PROPERTY "${property}" "${assignments}${command} ${rule}")
  endif()
endfunction()

# Routes the targets of `directory` and its subdirectories. `launcher` is ramjob as a CMake list, and `command`
# is the same as shell text.
function(_ramjob_route directory launcher command)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  get_property(targets DIRECTORY "${directory}" PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(type TARGET "${target}" PROPERTY TYPE)
    if(type MATCHES "^(UTILITY|INTERFACE_LIBRARY)$")
      continue()
    endif()
    _ramjob_rule(compile_rule "${target}" "${directory}" RULE_LAUNCH_COMPILE)
    _ramjob_rule(link_rule "${target}" "${directory}" RULE_LAUNCH_LINK)
    # Device links have no launcher of their own, nor have CUDA and HIP links before CMake 4.1.
    set(by_link_rule FALSE)
    if(link_rule OR "CUDA" IN_LIST languages OR "HIP" IN_LIST languages)
      set(by_link_rule TRUE)
      _ramjob_chain_rule("${target}" RULE_LAUNCH_LINK "${command}" "${link_rule}")
    endif()
    if(compile_rule)
      _ramjob_chain_rule("${target}" RULE_LAUNCH_COMPILE "${command}" "${compile_rule}")
    endif()
    foreach(language C CXX OBJC OBJCXX CUDA HIP Fortran)
      if(NOT compile_rule)
        _ramjob_chain("${target}" "${language}_COMPILER_LAUNCHER" "${launcher}")
      endif()
      if(NOT by_link_rule)
        _ramjob_chain("${target}" "${language}_LINKER_LAUNCHER" "${launcher}")
      endif()
    endforeach()
  endforeach()

  get_property(children DIRECTORY "${directory}" PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _ramjob_route("${child}" "${launcher}" "${command}")
  endforeach()
endfunction()

function(_ramjob_route_project)
  set(flag "")
  if(RAMJOB_COMPRESS_DEVICE_CODE)
    set(flag --compress)
  elseif(NOT "${RAMJOB_COMPRESS_DEVICE_CODE}" STREQUAL "")
    set(flag --no-compress)
  endif()
  # A rule is pasted into a ninja file or makefile, and from there into a shell command.
  set(quoted "${RAMJOB_EXECUTABLE}")
  if(CMAKE_HOST_WIN32)
    file(TO_NATIVE_PATH "${quoted}" quoted)
    string(REPLACE "$" "$$" quoted "\"${quoted}\"")
  elseif(NOT quoted MATCHES "^[-+./0-9@A-Z_a-z]+$")
    string(REPLACE "'" "'\\''" quoted "${quoted}")
    string(REPLACE "$" "$$" quoted "'${quoted}'")
  endif()
  set(launcher "${RAMJOB_EXECUTABLE}" ${flag})
  _ramjob_route("${CMAKE_SOURCE_DIR}" "${launcher}" "${quoted} ${flag}")
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _ramjob_route_project)
cmake_policy(POP)
