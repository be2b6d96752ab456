"""Progress as Kubeflow Trainer and OpenShift AI read it, over real sockets on loopback."""

import json
import math
import os
import queue
import random
import re
import socket
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tutti_trainer.runtime.agent import output, progress, spec
from tutti_trainer.spec import events

PATIENCE = 60
STATUS_PATH = "/apis/trainer.kubeflow.org/v1alpha1/namespaces/team/trainjobs/tune/status"


@pytest.fixture(autouse=True)
def termination_log(tmp_path, monkeypatch):
    for name in (progress.ENV_PORT, progress.ENV_URL, "TUTTI_POD_IP"):
        monkeypatch.delenv(name, raising=False)
    path = tmp_path / "termination-log"
    path.touch()
    monkeypatch.setattr(progress, "_TERMINATION_LOG", path)
    return path


@pytest.fixture
def port(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        number = spare.getsockname()[1]
    monkeypatch.setenv(progress.ENV_PORT, str(number))
    return number


def make_certificate(path):
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=trainer"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{path}.key", "-out", path]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    """Trainer's status server. It answers with `code` once `answer` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.put((self.path, self.headers["Authorization"], body["trainerStatus"]))
            server.answer.wait(PATIENCE)
            self.send_response(server.code)
            self.end_headers()

        def log_message(self, *_):
            pass

    make_certificate(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("first-token\n")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.crt", tmp_path / "ca.crt.key")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.posts, server.code, server.answer = queue.Queue(), 200, threading.Event()
    server.answer.set()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv(progress.ENV_URL, f"https://127.0.0.1:{server.server_port}{STATUS_PATH}")
    monkeypatch.setenv(progress.ENV_TOKEN, str(tmp_path / "token"))
    monkeypatch.setenv(progress.ENV_CA, str(tmp_path / "ca.crt"))
    # After its first post, the thread leaves the rest to flush.
    monkeypatch.setattr(progress, "_EVERY_SECONDS", 86400)
    monkeypatch.setattr(progress, "_AFTER_FAILURE_SECONDS", 86400)
    monkeypatch.setattr(progress, "_TIMEOUT_SECONDS", PATIENCE)
    yield server
    server.shutdown()
    server.server_close()


def agent(node=0):
    return output.Output(spec.Spec(), spec.Place(node=node))


def started(node=0):
    out = agent(node)
    out.event("start", step=0, total_steps=200, setup={})
    return out


def poll(port, host="127.0.0.1", path="/metrics"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{host}:{port}{path}", timeout=PATIENCE) as response:
        return json.load(response)


def is_free(port, host="127.0.0.1"):
    try:
        socket.create_server((host, port)).close()
    except OSError:
        return False
    return True


def test_openshift_ai_reads_progress_and_then_the_termination_message(port, termination_log):
    out = started()
    out.event("metrics", step=50, epoch=0.5, loss=2.0, learning_rate=1e-4, eval_loss=2.5)
    out.event("progress", step=51, loss=1.5, seconds_left=99.2)
    assert poll(port) == {
        "progressPercentage": 25,
        "estimatedRemainingSeconds": 100,
        "currentStep": 51,
        "totalSteps": 200,
        "currentEpoch": 0.5,
        "totalEpochs": 2,
        "trainMetrics": {"loss": 1.5, "learning_rate": 1e-4},
        "evalMetrics": {"eval_loss": 2.5},
    }
    with pytest.raises(urllib.error.HTTPError, match="404"):
        poll(port, path="/")

    out.event("progress", step=200, loss=math.nan, seconds_left=0.0)
    out.flush()
    assert poll(port).items() >= {"estimatedRemainingSeconds": 1, "trainMetrics": {"learning_rate": 1e-4}}.items()
    assert termination_log.read_text() == ""

    out.event("done", step=200, summary={})
    out.flush()
    last = json.loads(termination_log.read_text())
    assert last.items() >= {"progressPercentage": 100, "estimatedRemainingSeconds": 0, "currentStep": 200}.items()


def test_a_failure_after_training_keeps_its_termination_message(port, termination_log):
    out = started()
    out.event("done", step=200)
    out.event("verdict", message="the upload failed")
    termination_log.write_text("the upload failed")
    out.flush()
    assert termination_log.read_text() == "the upload failed"


def test_only_node_0_listens_and_only_once_training_has_started(port):
    started(node=1)
    out = agent()
    out.phase("Installing packages")
    assert is_free(port)
    out.event("start", step=100, total_steps=200)
    assert poll(port)["progressPercentage"] == 50
    assert is_free(port, "127.0.0.2")


def test_the_server_binds_the_pods_address(port, monkeypatch):
    monkeypatch.setenv("TUTTI_POD_IP", "127.0.0.2")
    started()
    assert poll(port, "127.0.0.2")["totalSteps"] == 200
    assert is_free(port)


def test_a_client_that_says_nothing_does_not_shut_out_the_controller(port):
    started()
    with socket.create_connection(("127.0.0.1", port)):
        assert poll(port)["currentStep"] == 0


@pytest.mark.parametrize("value", ["taken", "http", "70000"])
def test_a_bad_port_costs_one_line(value, port, monkeypatch, capfd):
    if value != "taken":
        monkeypatch.setenv(progress.ENV_PORT, value)
    with socket.create_server(("127.0.0.1", port)):
        started().event("start", step=10, total_steps=200)
    assert capfd.readouterr().err.count("cannot serve progress on the port in TUTTI_PROGRESS_PORT") == 1


FORKING_AGENT = """
import os, sys, urllib.request
from tutti_trainer.runtime.agent import output, spec
out = output.Output(spec.Spec(), spec.Place(node=0))
out.event("start", step=0, total_steps=10)
ready, forked = os.pipe()
if not os.fork():
    os.write(forked, b".")
    sys.stdin.read()
    os._exit(0)
os.read(ready, 1)
out.event("done", step=10)
out.flush()
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
print(opener.open(f"http://127.0.0.1:{os.environ['TUTTI_PROGRESS_PORT']}/metrics").read().decode())
"""


def test_reports_go_on_after_a_fork_and_the_child_does_not_keep_the_port(port, trainer, termination_log):
    env = os.environ | {"PYTHONPATH": str(Path(progress.__file__).parents[3])}
    setup = (
        "import pathlib; from tutti_trainer.runtime.agent import progress;"
        f"progress._TERMINATION_LOG = pathlib.Path({str(termination_log)!r}); progress._TIMEOUT_SECONDS = {PATIENCE}"
    )
    command = [sys.executable, "-c", setup + FORKING_AGENT]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.wait(PATIENCE) == 0
        assert is_free(port)
        parent.stdin.close()
        assert json.loads(parent.stdout.readlines()[-1])["progressPercentage"] == 100
    assert trainer.posts.queue[-1][2]["progressPercentage"] == 100


def test_kubeflow_is_sent_progress_with_the_token_of_the_moment(trainer, tmp_path, termination_log):
    out = started()
    path, authorization, status = trainer.posts.get(timeout=PATIENCE)
    assert (path, authorization, status["progressPercentage"]) == (STATUS_PATH, "Bearer first-token", 0)

    (tmp_path / "token").write_text("second-token")
    out.event("progress", step=100, loss=1.23456789, grad_norm=math.inf, seconds_left=30.0)
    out.flush()
    _, authorization, status = trainer.posts.get_nowait()
    assert authorization == "Bearer second-token"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", status.pop("lastUpdatedTime"))
    metrics = [{"name": "loss", "value": "1.23457"}]
    assert status == {"progressPercentage": 50, "estimatedRemainingSeconds": 30, "metrics": metrics}

    out.flush()
    assert trainer.posts.empty()
    out.event("done", step=200)
    out.flush()
    assert trainer.posts.get_nowait()[2].items() >= {"progressPercentage": 100, "estimatedRemainingSeconds": 0}.items()
    assert termination_log.read_text() == ""


def test_output_flows_while_the_server_hangs_and_a_refusal_costs_one_line(trainer, capfd):
    trainer.answer.clear()
    trainer.code = 403
    out = started()
    trainer.posts.get(timeout=PATIENCE)
    out.event("metrics", step=7, loss=1.0)
    assert events.decode(capfd.readouterr().out.splitlines()[-1])["step"] == 7

    trainer.answer.set()
    out.flush()
    assert capfd.readouterr().err == "cannot report progress to Kubeflow Trainer: it answered 403 Forbidden\n"
    trainer.code = 200
    out.flush()
    assert trainer.posts.queue[-1][2]["progressPercentage"] == 3


@pytest.mark.parametrize("fault", ["another authority", "plain http", "no token"])
def test_nothing_is_sent_unless_it_can_be_done_safely(fault, trainer, tmp_path, monkeypatch, capfd):
    if fault == "another authority":
        make_certificate(tmp_path / "ca.crt")
    elif fault == "plain http":
        monkeypatch.setenv(progress.ENV_URL, os.environ[progress.ENV_URL].replace("https", "http"))
    else:
        (tmp_path / "token").unlink()
    started().flush()
    complaint = capfd.readouterr().err
    assert complaint.count("cannot report progress") == 1
    assert "first-token" not in complaint
    assert trainer.posts.empty()


@pytest.mark.parametrize(("steps_per_epoch", "total_steps", "epochs"), [(3, 9, 3), (6000, 18000, 3), (7, 8, 2)])
def test_the_number_of_epochs_is_not_thrown_by_rounding(steps_per_epoch, total_steps, epochs):
    begun = progress.Progress(total_steps=total_steps)
    for step in range(2, total_steps + 1):
        event = {"event": "metrics", "step": step, "epoch": round(step / steps_per_epoch, 4)}
        assert begun.after(event).total_epochs == epochs


@pytest.mark.parametrize("seed", range(20))
def test_any_events_give_reports_within_both_controllers_limits(seed):
    rng = random.Random(seed)
    values = [0, 1, 7, 2.5, -1, 2**31, 10**400, -sys.float_info.max, math.nan, math.inf, None, True, "7", [], {}]
    names = ["total_steps", "epoch", "seconds_left", "loss", "eval_loss", "", "é" * 40, "n" * 65]
    state = progress.Progress()
    for _ in range(200):
        event = {name: rng.choice(values) for name in rng.sample(names, 4)}
        event |= {f"{rng.randrange(99):064}": -sys.float_info.max for _ in range(9)}
        event["event"] = rng.choice(["start", "done", "notice", None] + ["progress", "metrics"] * 9)
        event["step"] = rng.choice([*values, 3, 4, 5, 6])
        state = state.after(event)

        polled = state.for_openshift_ai()
        assert len(json.dumps(polled, allow_nan=False)) <= 4096
        for name in ("progressPercentage", "estimatedRemainingSeconds", "currentStep", "totalSteps", "totalEpochs"):
            assert polled[name] is None or (type(polled[name]) is int and 0 <= polled[name] < 2**31)
        assert (polled["progressPercentage"] or 0) <= 100
        for metric in state.for_kubeflow()["trainerStatus"]["metrics"]:
            assert all(1 <= len(text) <= 64 for text in metric.values())
