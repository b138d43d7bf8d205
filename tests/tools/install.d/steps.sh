# shellcheck shell=bash
# An nvcc 12 that can compile, since it runs its steps in another order than nvcc 13 does.
once cuda-12 conda_forge cuda-12 cuda-nvcc-tools=12.6 cuda-nvcc-dev_linux-64=12.6 cuda-nvvm-impl=12.6 cuda-cudart-dev=12.6
