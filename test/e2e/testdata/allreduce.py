"""Sums the ranks' numbers, step after step. Usage: allreduce.py [crash | raise | endless].

The options apply to attempt 0 only. With "crash" the last rank exits at the third step, and the others block.
With "raise" it raises, and they fail too. With "endless" there is no last step.
"""

import itertools
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
attempt = int(os.environ.get("TUTTI_ATTEMPT", "0"))
mode = sys.argv[1] if len(sys.argv) > 1 and attempt == 0 else ""

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
for step in itertools.count() if mode == "endless" else range(4):
    if mode == "crash" and step == 2 and rank == size - 1:
        print("the last rank gives up")
        os._exit(1)
    if mode == "raise" and step == 2 and rank == size - 1:
        raise ValueError("the batch is malformed")
    total = torch.tensor(rank + 1)
    try:
        dist.all_reduce(total)
    except RuntimeError:
        if mode == "crash":
            # Block, as NCCL does, where gloo notices that a peer has gone.
            time.sleep(3600)
        raise
    print(f"attempt {attempt}: {size} ranks sum to {total.item()}")
    time.sleep(0.2)
dist.barrier()
print(f"rank {rank} is done")
# Leave time for the others to pass the barrier, and skip gloo's teardown, which can abort.
time.sleep(1)
os._exit(0)
