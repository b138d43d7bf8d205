# shellcheck shell=bash disable=SC2154
# What an isolated pip or uv build installs, so that the tests need no index.
debian util-linux bsdutils
once build-wheels "$tools/python/bin/pip" download -q -d "$tools/build-wheels" scikit-build-core cmake ninja
