cmake_minimum_required(VERSION 3.25)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80 90)
endif()
project(saxpy LANGUAGES CXX CUDA)

add_executable(saxpy main.cpp saxpy.cu)
