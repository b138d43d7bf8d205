# For conda-build. Nothing here knows of ramjob.
package:
  name: saxpy
  version: "1.0"

source:
  path: ../cmake-cuda

requirements:
  build:
    - gxx_linux-64 14.*
    - cuda-nvcc_linux-64 13.0.*
    - cmake
    - ninja
