"""Prints the workflow's two matrices, from wheels.txt and each package's `sharding` in ramjob.toml."""

import json
import subprocess
from pathlib import Path

wheels, shards = [], []
for line in Path("wheels.txt").read_text().splitlines():
    if words := line.partition("#")[0].split():
        package, version, torch = words
        wheel = {"name": f"{package}-torch{torch}", "package": package, "version": version, "torch": torch}
        wheels.append(wheel)
        split = subprocess.check_output(["ramjob", "shard", "matrix", "--package", package])
        shards += [wheel | shard for shard in json.loads(split)["include"]]
print("wheels=" + json.dumps({"include": wheels}))
print("shards=" + json.dumps({"include": shards}))
