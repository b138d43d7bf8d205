# The cmake shim passes this file with -C. It has project() include RamjobFreshTree.cmake, which removes the
# cache entry again. A tree that has a cache, or its own use for the variable, stays as it is.
if(NOT DEFINED CMAKE_PROJECT_INCLUDE_BEFORE AND NOT EXISTS "${CMAKE_BINARY_DIR}/CMakeCache.txt")
  set(CMAKE_PROJECT_INCLUDE_BEFORE "${CMAKE_CURRENT_LIST_DIR}/RamjobFreshTree.cmake" CACHE FILEPATH "")
endif()
