"""One rank of Workshop.train_on_ranks."""

import dataclasses
import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

from pairwise import Pairs
from tutti_trainer.kernels import simulation
from tutti_trainer.parallel import world
from tutti_trainer.spec import config
from tutti_trainer.training.run import train

per_node = int(sys.argv[2])
for raw in json.loads(Path(sys.argv[1]).read_text()):
    recipe = config.parse(raw)
    joined = world.join(recipe.train)
    placed = dataclasses.replace(joined, local_rank=joined.rank % per_node, local_size=per_node)
    with patch.dict(os.environ, simulation.VARIABLES if raw.get("gpu_path") else {}):
        train(recipe, placed, Pairs() if raw.get("pairs") else None)
world.leave()
