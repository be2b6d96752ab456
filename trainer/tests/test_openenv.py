"""environment_factory with the URL of OpenEnv's own server."""

import os
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from harness import ROOT, missing
from test_tools import ROUNDS, rows
from tool_play import WORDS, call, calling_model, play, player, told
from tutti_trainer.spec.errors import InputError

PACKAGES = ROOT / ".cache" / "openenv"


@pytest.fixture(scope="module")
def server():
    if not (PACKAGES / ".installed").exists():
        missing("OpenEnv is not installed; run `make openenv-tools`")
    env = os.environ | {"PYTHONPATH": str(PACKAGES), "FASTMCP_CHECK_FOR_UPDATES": "off"}
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        # For websockets, which a run installs by itself.
        patch.setattr(sys, "path", [*sys.path, str(PACKAGES)])
        command = [sys.executable, Path(__file__).with_name("openenv_server.py"), str(listener.fileno())]
        with subprocess.Popen(command, env=env, pass_fds=[listener.fileno()]) as process:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            listener.close()
            try:
                urllib.request.urlopen(f"{url}/sum/health").close()
                yield url
            finally:
                process.kill()


def test_rollouts_queue_for_the_one_session_and_step_until_done(server):
    summing = player(environment_url=f"{server}/sum/")
    (function,) = (schema["function"] for schema in summing.schemas)
    assert (function["name"], function["description"]) == ("step", "Adds a number.")
    assert list(function["parameters"]["properties"]) == ["n"]
    scripts = [call("step", n=4), call("step", n=6), call("step", n=1)], [call("step", n="x"), call("step", n=2)], []
    done, clumsy, idle = play(summing, *scripts, rows=[{"start": 0}, {"start": 1}, {"start": 2}])
    assert (told(done), done.rewards, len(done.answers)) == (["4", "10"], {"OpenEnv": 1.0}, 2)
    assert "n: Input should be a valid integer" in told(clumsy)[0]
    assert (told(clumsy)[1], clumsy.rewards, idle.rewards) == ("3", {"OpenEnv": 0.2}, {"OpenEnv": 0})
    assert "cat (from 2)<|im_end|>" in WORDS.decode(idle.prompt)
    assert (summing.environment(0).done, summing.environment(1).reward) == (True, 0.2)


def test_a_servers_own_tools_are_offered_by_name(server):
    (rollout,) = play(player(environment_url=f"{server}/doubler"), [call("double", n=4), call("double", n=7)])
    assert told(rollout)[0] == "8"
    assert "not seven" in rollout.calls[1].failure
    assert (rollout.lost, rollout.rewards) == ("", {"OpenEnv": 2})


@pytest.mark.slow
def test_a_step_that_hangs_costs_one_rollout(server):
    hung, fine = play(player(environment_url=f"{server}/sum", timeout=3), [call("step", n=-1)], [call("step", n=1)])
    assert (hung.lost, fine.lost, told(fine)) == ("step did not answer within 3 s", "", ["1"])


@pytest.mark.slow
def test_a_session_outlasts_a_pause_that_is_longer_than_the_servers_patience_with_pings(server):
    (rollout,) = play(player("act", environment_url=f"{server}/sum"), [call("act", how="nap"), call("step", n=1)])
    assert told(rollout) == ["ok", "1"]


def test_a_server_that_is_not_there_is_named(server):
    with pytest.raises(InputError, match=f"the server at {server}/nothing does not answer"):
        player(environment_url=f"{server}/nothing")


@pytest.mark.slow
def test_a_recipe_trains_against_it(shop, server):
    run = shop.train(
        calling_model(shop.path("model")), rows(8), **ROUNDS, environment_factory=f"{server}/doubler", max_steps=2
    )
    assert run.series("rewards/OpenEnv/mean") == run.series("tools/call_frequency")
    assert min(run.series("grad_norm")) > 0
