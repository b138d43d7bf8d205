# shellcheck shell=bash disable=SC2154 # tests/tools/install sets $tools, and sources this.
# The build systems of the differential suite, and the oldest and newest CMake whose toolchain rules differ.
debian autoconf automake debhelper dpkg-dev
once old-cmake pypi old-cmake cmake==3.20.5
once new-meson pypi new-meson 'meson>=1.9' 'cmake>=4.5'
