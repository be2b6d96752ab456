"""`agent SPEC.json -- torchrun ARGUMENTS...`: a replica's first process."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tutti_trainer.runtime import disks
from tutti_trainer.runtime.agent import gpus, node, preflight, setup, torchrun
from tutti_trainer.runtime.agent import spec as specs
from tutti_trainer.runtime.agent.output import Output
from tutti_trainer.runtime.tracking import journal
from tutti_trainer.shipping import delivery
from tutti_trainer.spec.errors import EXIT_STOPPED, ExplainedError

_MOST_THREADS = 8


def main(request: dict[str, Any]) -> int:
    return in_pod(request, _run)


def in_pod(request: dict[str, Any], work: Callable[[specs.Spec, specs.Place, Output], int]) -> int:
    """Does `work` once the packages are there, and makes a verdict of whatever goes wrong."""
    # A container's first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_STOPPED))
    spec, place = specs.parse(request), specs.Place()
    if spec.root:
        # Pods of one namespace share their group, but not always their user.
        os.umask(0o002)
    output = Output(spec, place)
    try:
        preflight.check_image(spec)
        setup.install(spec, output)
        setup.install_optional(spec, place, output)
        return work(spec, place, output)
    except ExplainedError as error:
        return _announce(error, output)
    except OSError as error:
        if disks.is_full(error):
            return _announce(disks.explain(error, []), output)
        return node.announce_verdict({"reason": "Exception", "message": f"{type(error).__name__}: {error}"}, output)
    finally:
        output.flush()


def _announce(error: ExplainedError, output: Output) -> int:
    return node.announce_verdict({"reason": error.reason, "message": error.message, "hint": error.hint}, output)


def _run(spec: specs.Spec, place: specs.Place, output: Output) -> int:
    setup.place_triton_cache(spec)
    if spec.exec:
        os.execv(sys.executable, [sys.executable, sys.argv[0], *spec.exec])
    if place.launch and delivery.is_all_that_remains(spec):
        if place.node == 0:
            delivery.deliver(spec, output)
        return 0
    # The libraries read this as they are imported, which is before torchrun could set it.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, min(_MOST_THREADS, (os.cpu_count() or 1) // place.procs))))
    spec.offer_shutdown_timeout(os.environ)
    torchrun.adopt_orphans()
    setup.offer_reporting(spec)
    # A script starts its own, when it first logs.
    tracks = spec.trainer and spec.tracker_requirements and place.node == 0
    tracker = _start_tracker(spec, output) if tracks else None
    preloaded = spec.trainer and not spec.factory and torchrun.preload()
    # A resumed run may have fewer ranks, and as few GPUs.
    least = max(1, min(spec.gpus, place.procs))
    # Outside a pod, a script chooses its own devices.
    insists = spec.needs_gpu and (spec.trainer or spec.report_to)
    if insists and not (preloaded and torchrun.count_gpus() >= least) and (error := gpus.missing(least)):
        raise error
    preflight.check_node(spec, place)
    if place.node == 0:
        delivery.check_destination(spec)
    setup.fetch(spec, output)
    setup.unpack_code(spec)
    asked_to_stop: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: asked_to_stop.append(number))
    arguments = sys.argv[sys.argv.index("torchrun") + 1 :]
    code = node.Node(spec, place, output, asked_to_stop).run(
        arguments, preloaded=preloaded, spare=tracker.pid if tracker else 0
    )
    signal.signal(signal.SIGTERM, previous)
    if tracker:
        _finish_tracker(tracker, output)
    if code == 0 and place.node == 0:
        delivery.deliver(spec, output)
    return code


def _start_tracker(spec: specs.Spec, output: Output) -> "subprocess.Popen[bytes]":
    python = os.environ.get("TUTTI_TRACKER_PYTHON") or sys.executable
    reader, writer = os.pipe()
    output.read(reader)
    command, env = [python, sys.argv[0], "track", str(specs.recipe_path())], {"TUTTI_RUN": spec.name, "RANK": "0"}
    tracker = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=writer, stderr=writer, env=os.environ | env, start_new_session=True
    )
    os.close(writer)
    return tracker


def _finish_tracker(tracker: "subprocess.Popen[bytes]", output: Output) -> None:
    if tracker.stdin:
        tracker.stdin.close()
    for _ in range(journal.CLOSING_SECONDS * 10):
        output.pump(0.1)
        if tracker.poll() is not None:
            return
    output.event("notice", message="the trackers did not take the last metrics in time; `tutti metrics` has them all")
    with suppress(ProcessLookupError):
        os.killpg(tracker.pid, signal.SIGKILL)
