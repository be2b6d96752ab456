"""Real agents under an operator that sets only torchrun's variables, and replaces only the pod that was lost."""

import json
import os
import signal
import subprocess
import sys

import pytest

from harness import ROOT, until

SCRIPT = """
import os, pathlib, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
draft = pathlib.Path(f"draft-{dist.get_rank()}")
draft.write_text(f"{os.getppid()} {os.getpid()}")
draft.rename(f"pids-{os.environ['TUTTI_GENERATION']}-{dist.get_rank()}")
enough = torch.zeros(1)
while not enough:
    enough += pathlib.Path("enough").exists()
    dist.all_reduce(enough)
    time.sleep(0.1)
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_lost_nodes_are_waited_for_and_spend_no_restart(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "agent.json").write_text(json.dumps({"format": 1, "max_restarts": 1}))
    agents = []

    def start(node):
        env = {"PET_NNODES": "2", "PET_NODE_RANK": str(node), "PET_MASTER_ADDR": "127.0.0.1"}
        env |= {"TUTTI_STATE": str(tmp_path / "state"), "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, ROOT / "trainer", "agent", "agent.json", "--", "torchrun", "script.py"]
        agents.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | env))

    def pids_of_node_1(generation):
        file = tmp_path / f"pids-{generation}-1"
        until(lambda: file.exists() or agents[0].poll() is not None)
        return [agents[-1].pid, *map(int, file.read_text().split())]

    try:
        start(0)
        start(1)
        for generation in range(2):
            for pid in pids_of_node_1(generation):
                os.kill(pid, signal.SIGKILL)
            until((tmp_path / f"state/generation-{generation}/outcome").exists)
            start(1)
        (tmp_path / "enough").touch()
        assert [agent.wait(600) for agent in agents] == [0, -signal.SIGKILL, -signal.SIGKILL, 0]
    finally:
        for agent in agents:
            agent.terminate()
