#!/usr/bin/env bash
# Builds a wheel with a Slurm array of shards, and a job that puts them together.
#
#   slurm.sh SDIST SHARDS [SBATCH OPTION...]
#
# Run it in a directory that every node shares. The wheel appears in dist/. pip unpacks the sdist
# anew for each task, so no two of them build in one tree.
set -euo pipefail
SDIST=$(realpath "$1")
export SDIST
shards=$2
shift 2

# shellcheck disable=SC2016 # Each job expands $SDIST itself.
build='pip wheel --no-deps -w dist "$SDIST"'
array=$(sbatch --parsable --array="1-$shards" "$@" --wrap "ramjob run --shard auto --shard-dir out -- $build")
# After any ending, because --assemble names the shards that failed.
sbatch --wait --dependency="afterany:${array%%;*}" "$@" --wrap "ramjob run --assemble --shard-dir out -- $build"
