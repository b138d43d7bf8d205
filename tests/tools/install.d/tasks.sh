# shellcheck shell=bash
# Fortran, and programs that run commands and tests side by side.
debian gfortran parallel
once pytest pypi python pytest pytest-xdist pytest-timeout
once old-pytest pypi old-pytest pytest==6.2.5 pluggy==0.13.1
