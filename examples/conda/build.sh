#!/usr/bin/env bash
# Both builders run this, with the compilers of the recipe's own build prefix.
set -e
# shellcheck disable=SC2086 # The compilers' packages put several arguments in CMAKE_ARGS.
cmake -B build -G Ninja $CMAKE_ARGS
cmake --build build
install -D build/saxpy "$PREFIX/bin/saxpy"
