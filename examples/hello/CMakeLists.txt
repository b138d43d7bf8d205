cmake_minimum_required(VERSION 3.21)
project(hello CXX)
add_executable(hello main.cpp greeting.cpp answer.cpp)
