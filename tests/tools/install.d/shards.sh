# shellcheck shell=bash disable=SC2154 # tests/tools/install sets $tools, and sources this.

# What isolated Python builds need, so that the tests of sharding reach no index.
once shard-wheels "$tools/python/bin/pip" download -q -d "$tools/shard-wheels" setuptools scikit-build-core ninja
