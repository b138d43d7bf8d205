# shellcheck shell=bash
# Fortran, and programs that run commands and tests side by side.
debian gfortran parallel
once pytest pypi python pytest pytest-xdist
