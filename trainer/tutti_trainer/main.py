"""Entry point: `python trainer.pyz COMMAND REQUEST.json`."""

import importlib
import json
import os
import sys
from pathlib import Path

from tutti_trainer import events
from tutti_trainer.errors import InputError, StoppedError

COMMANDS = ("train", "preview", "chat", "merge", "track", "serve", "agent", "prepare", "files")
EXIT_BAD_INPUT = 2
EXIT_STOPPED = 143

# Hub kernels are remote code, which runs only on request.
QUIET_ENV = {"USE_HUB_KERNELS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def main(argv: list[str]) -> int:
    if len(argv) != 2 or argv[0] not in COMMANDS:
        print(f"usage: python trainer.pyz {'|'.join(COMMANDS)} REQUEST.json", file=sys.stderr)
        return EXIT_BAD_INPUT
    for name, value in QUIET_ENV.items():
        os.environ.setdefault(name, value)
    try:
        request = json.loads(Path(argv[1]).read_text(encoding="utf-8"))
        importlib.import_module(f"tutti_trainer.commands.{argv[0]}").main(request)
    except InputError as error:
        events.failure("BadInput", error.message, error.hint)
        return EXIT_BAD_INPUT
    except (StoppedError, KeyboardInterrupt):
        return EXIT_STOPPED
    except Exception as error:
        events.failure("Exception", f"{type(error).__name__}: {error}", "")
        raise
    return 0
