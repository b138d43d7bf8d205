# Under `ramjob run --gpu`, ctest reads this file in place of a tree's top CTestTestfile.cmake. The file redefines
# add_test to put ramjob in front of each test's command, and then reads the tree's own test files. A test whose
# program is missing stays as it is, so that ctest still reports it as not run.
function(add_test name program)
  unset(_ramjob_found CACHE)
  if(NOT IS_ABSOLUTE "${program}")
    find_program(_ramjob_found "${program}" HINTS "${CMAKE_CURRENT_LIST_DIR}")
  elseif(EXISTS "${program}")
    set(_ramjob_found "${program}")
  endif()
  set(call "\"\${name}\"")
  if(_ramjob_found)
    string(APPEND call " \"\$ENV{_RAMJOB_LAUNCHER}\" gpu-command \"--test=\${name}\" --")
  endif()
  # Each argument is passed on by itself, since a list would lose empty ones and split others.
  math(EXPR last "${ARGC} - 1")
  foreach(at RANGE 1 ${last})
    string(APPEND call " \"\${ARGV${at}}\"")
  endforeach()
  cmake_language(EVAL CODE "_add_test(${call})")
endfunction()

subdirs("$ENV{_RAMJOB_TEST_TREE}")
