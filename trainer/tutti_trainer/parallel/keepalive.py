"""A barrier around long, uneven work, which neither times out nor lets the waiting ranks look hung."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tutti_trainer.parallel.world import World
from tutti_trainer.spec import heartbeat

_POLL_SECONDS = 0.25


@contextlib.contextmanager
def keepalive_barrier(world: World) -> Iterator[None]:
    """Waits for every rank in many short collectives, where one long one would time out.

    They also carry the progress of the ranks that work to the watchdogs of the nodes that only wait.
    """
    if world.size == 1:
        yield
        return
    done, failed = threading.Event(), threading.Event()

    def poll() -> None:
        progress, relayed = 0.0, 0
        while True:
            # Ranks that are done wait in the collective for those that are not.
            done.wait(_POLL_SECONDS)
            working, failures, beats = world.sum([not done.is_set(), failed.is_set(), heartbeat.beats() - relayed])
            if failures or not working:
                return
            if beats != progress:
                progress, relayed = beats, relayed + 1
                heartbeat.beat(steady=False)

    with ThreadPoolExecutor(1) as thread:
        polling = thread.submit(poll)
        try:
            yield
        except BaseException:
            failed.set()
            raise
        finally:
            done.set()
        polling.result()
