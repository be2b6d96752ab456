"""The `track` command against real TensorBoard, Aim and MLflow."""

import json
import os
import random
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import tiny
from harness import LORA, ROOT, Run, missing
from tutti_trainer.runtime.tracking import journal

TOOLS = ROOT / ".cache" / "trackers" / "bin"
SECRET = "hunter2-hunter2"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "PYTHONPATH": "", "AWS_EC2_METADATA_DISABLED": "true"}
# The trackers start many times. Compiling all that they install, as for the other tools, would take longer still.
QUIET["PYTHONDONTWRITEBYTECODE"] = ""


@pytest.fixture
def python():
    if not (TOOLS / "aim").exists():
        missing("the trackers are not installed; run `make tracker-tools`")
    return str(TOOLS / "python")


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def server(port, path, *command, cwd):
    def answers():
        assert process.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}").status == 200

    command = [TOOLS / command[0], *command[1:], "--host", "127.0.0.1", "--port", str(port)]
    env = {**os.environ, **QUIET, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(command, env=env, cwd=cwd, stdin=subprocess.PIPE, start_new_session=True)
    try:
        process.stdin.write(b"y\n")
        process.stdin.close()
        eventually(answers)
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def read_back(python, kind, place):
    script = Path(__file__).with_name("read_tracker.py")
    output = subprocess.check_output([python, script, kind, place], env={**os.environ, **QUIET}, text=True)
    assert SECRET not in output
    return json.loads(output.splitlines()[-1])


class Tracked:
    """Plays the agent and the trainer for one run."""

    def __init__(self, shop, model, python, **keys):
        recipe = shop.resolve(model, tiny.pairs(4), learning_rate=0.125, **keys)
        self.python, self.output, self.state = python, Path(recipe["output"]["dir"]), shop.path("state")
        self.request, self.log = shop.path("request.json"), shop.path("log")
        self.request.write_text(json.dumps(recipe))
        self.output.mkdir()

    @contextmanager
    def tracker(self):
        env = {**os.environ, **QUIET, "TUTTI_STATE": str(self.state), "TUTTI_RUN": "first", "MY_TOKEN": SECRET}
        with self.log.open("w") as log:
            command = [self.python, ROOT / "trainer", "track", self.request]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, env=env, cwd=self.output)
        try:
            yield process
            process.stdin.close()
            process.wait(60)
        finally:
            process.kill()

    def emit(self, kind, **fields):
        with (self.output / "events.jsonl").open("a") as file:
            file.write(json.dumps({"tutti": 1, "event": kind, "time": time.time(), **fields}) + "\n")

    def steps(self, first, last, **fields):
        for step in range(first, last + 1):
            self.emit("metrics", step=step, epoch=step / 4, loss=loss(step), learning_rate=0.125, **fields)

    def sent(self, kind):
        """Whether the tracker has the whole journal."""
        with suppress(FileNotFoundError, KeyError):
            cursor = json.loads((self.state / f"{kind}.json").read_text())["cursor"]
            return cursor["offset"] == (self.output / "events.jsonl").stat().st_size

    def start(self, step):
        """A tracker that is still starting would take this for an earlier run's event, so it comes until one reacts."""

        def noticed():
            self.emit("start", step=step)
            time.sleep(0.5)
            return self.log.read_text()

        eventually(noticed)


def loss(step):
    return 1 / 2**step


def losses(last):
    return [[step, loss(step)] for step in range(1, last + 1)]


def test_local_trackers_continue_one_run_after_a_kill(shop, llama, python):
    run = Tracked(shop, llama, python, report_to=["tensorboard", "aim", "mlflow"], experiment="pirates")
    # What an earlier, failed run left in the folder.
    run.emit("start", step=0)
    run.emit("metrics", step=1, epoch=1, loss=99.0)
    with run.tracker() as process:
        run.start(0)
        run.steps(1, 5)
        eventually(lambda: all(map(run.sent, ["tensorboard", "aim", "mlflow"])))
        maps = Path(f"/proc/{process.pid}/maps")
        assert not maps.exists() or "libtorch" not in maps.read_text()
        process.kill()
    with run.tracker():
        run.emit("start", step=3)
        run.steps(4, 7)
        further = {"rewards/chosen": -2, "eval_rewards/margins": 0.5, "../odd (name)/": 3, "mfu": None, "tokens": 9}
        run.steps(8, 8, eval_loss=0.75, **further)
        run.start(8)
        run.emit("done", step=8)
        eventually(lambda: all(map(run.sent, ["tensorboard", "aim", "mlflow"])))
    assert "fails" not in run.log.read_text()

    (board,) = read_back(python, "tensorboard", run.output / "runs" / "first")
    assert board["series"]["train/loss"] == losses(8)
    assert board["series"]["eval/loss"] == [[8, 0.75]]
    assert (board["series"]["train/rewards/chosen"], board["series"]["eval/rewards/margins"]) == ([[8, -2]], [[8, 0.5]])
    assert '"learning_rate": 0.125' in board["settings"]

    (aim,) = read_back(python, "aim", run.output)
    assert (aim["name"], aim["experiment"], aim["ended"], aim["logs"]) == ("first", "pirates", True, False)
    trained = {f"train/{name}" for name in ("loss", "learning_rate", "epoch", "rewards/chosen", "../odd (name)/")}
    assert set(aim["series"]) == {*trained, "eval/loss", "eval/rewards/margins"}
    assert (aim["series"]["train/loss"], aim["series"]["eval/loss"]) == (losses(8), [[8, 0.75]])
    assert list(aim["settings"]) == ["hparams"]
    assert aim["settings"]["hparams"]["optimizer"]["learning_rate"] == 0.125

    (flow,) = read_back(python, "mlflow", f"sqlite:///{run.output}/mlflow.db")
    assert (flow["name"], flow["experiment"], flow["status"]) == ("first", "pirates", "FINISHED")
    assert (flow["series"]["loss"], flow["series"]["eval_loss"]) == (losses(8), [[8, 0.75]])
    assert (flow["series"]["eval_rewards/margins"], flow["series"]["_./odd _name_/_"]) == ([[8, 0.5]], [[8, 3]])
    assert flow["settings"]["optimizer.learning_rate"] == "0.125"


def test_aim_server_that_starts_late_and_restarts_gets_every_step(shop, llama, python, tmp_path):
    port, repo = free_port(), tmp_path / "repo"
    repo.mkdir()
    keys = {"aim_remote_server_ip": "127.0.0.1", "aim_remote_server_port": str(port), "experiment": "my-first"}
    run = Tracked(shop, llama, python, fms=True, trackers=["aim"], **keys)

    def aim_server():
        return server(port, "/status/", "aim", "server", "--repo", repo, cwd=repo)

    with run.tracker() as process:
        run.start(0)
        run.steps(1, 3)
        assert "Aim fails" in run.log.read_text()
        with aim_server():
            eventually(lambda: run.sent("aim"))
        run.steps(4, 6)
        with aim_server():
            eventually(lambda: run.sent("aim"))
            run.emit("done", step=6)
            process.stdin.close()
            process.wait(60)
    assert "may lack" not in run.log.read_text()
    (aim,) = read_back(python, "aim", repo)
    assert (aim["experiment"], aim["ended"], aim["series"]["train/loss"]) == ("my-first", True, losses(6))


@pytest.mark.slow
def test_mlflow_server_gets_a_suspended_run_and_its_sequel(shop, llama, python, tmp_path):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    run = Tracked(shop, llama, python, trackers=["mlflow"], mlflow_tracking_uri=uri, mlflow_experiment="e")
    options = ["--backend-store-uri", f"sqlite:///{tmp_path}/server.db", "--workers", "1"]
    with server(port, "/health", "mlflow", "server", *options, cwd=tmp_path):
        for first, last, status in ((1, 2, "KILLED"), (3, 4, "FINISHED")):
            with run.tracker():
                run.start(first - 1)
                run.steps(first, last)
                if status == "FINISHED":
                    run.emit("done", step=last)
            (flow,) = read_back(python, "mlflow", uri)
            assert (flow["experiment"], flow["status"], flow["series"]["loss"]) == ("e", status, losses(last))


def test_a_server_that_hangs_holds_up_neither_training_nor_the_others(shop, llama, python):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        keys = {"report_to": ["tensorboard", "aim"], "aim_repo": f"aim://127.0.0.1:{mute.getsockname()[1]}"}
        recipe = shop.recipe_file(llama, tiny.pairs(8), max_steps=3, **LORA, **keys)
        shop.env["TUTTI_TRACKER_PYTHON"] = python
        done = shop.tutti("run", recipe, "--name", "real")
    output = Path(shop.json("status", "real")["output_dir"])
    assert "Aim may lack some steps" in done.stderr
    (board,) = read_back(python, "tensorboard", output / "runs" / "real")
    assert [value for _, value in board["series"]["train/loss"]] == pytest.approx(Run(output).losses)


def test_reading_in_pieces_equals_reading_at_once(tmp_path):
    rng, path = random.Random(0), tmp_path / "events.jsonl"
    for _ in range(100):
        step, lines = 0, []
        for serial in range(rng.randint(1, 30)):
            kind = rng.choice(["metrics"] * 4 + ["start"])
            step = step + 1 if kind == "metrics" else rng.randint(0, step)
            torn = '{"tutti": 1, "ev' if rng.random() < 0.1 else ""
            lines.append(torn + json.dumps({"tutti": 1, "event": kind, "step": step, "loss": serial}) + "\n")
        text, cursor, held = "".join(lines), journal.Cursor(), []
        for end in [*sorted(rng.sample(range(len(text)), 5)), len(text)]:
            path.write_text(text[:end])
            news = journal.read(path, cursor)
            held = [m for m in held if news.rewind is None or m["step"] <= news.rewind] + news.metrics
            cursor = news.cursor
        assert held == journal.read(path, journal.Cursor()).metrics
        assert [m["step"] for m in held] == list(range(1, step + 1))


def test_weights_and_biases_has_one_whole_run_after_a_kill_and_nothing_of_the_machine(shop, llama, python, monkeypatch):
    shop.env.update(WANDB_MODE="offline", WANDB_PROJECT="pirates")
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    run = Tracked(shop, llama, python, report_to="wandb")
    with run.tracker() as process:
        run.start(0)
        run.steps(1, 5)
        eventually(lambda: run.sent("wandb"))
        process.kill()
    with run.tracker():
        run.start(3)
        run.steps(4, 8, **{"eval_rewards/margins": 0.5})
        run.emit("done", step=8)
    (found,) = read_back(python, "wandb", run.output / "wandb")
    assert (found["name"], found["project"], found["exit"]) == ("first", "pirates", 0)
    assert found["series"]["train/loss"] == losses(8)
    assert found["series"]["eval/rewards/margins"][-1] == [8, 0.5]
    assert "0.125" in found["settings"]["optimizer"]
    assert not {"stats", "environment", "output_raw", "files"} & set(found["kinds"])
    assert found["files"] == []
    assert "wandb sync " in run.log.read_text()


def test_weights_and_biases_without_a_key_stays_offline(shop, llama, python, monkeypatch):
    # Were it to go online, it would meet a closed port of this machine.
    shop.env.update(WANDB_MODE="", WANDB_BASE_URL=f"http://127.0.0.1:{free_port()}")
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    run = Tracked(shop, llama, python, report_to="wandb")
    with run.tracker():
        run.start(0)
        run.steps(1, 2)
    assert "export WANDB_API_KEY" in run.log.read_text()
    (found,) = read_back(python, "wandb", run.output / "wandb")
    assert (found["series"]["train/loss"], found["exit"]) == (losses(2), 1)
