"""Fine-tune language models from Python. Each function runs the `tutti` command; see docs/python.md."""

from tutti.errors import Error, RunError, UsageError, WaitTimeoutError
from tutti.models import Server, chat, eval, predict, serve
from tutti.recipe import Recipe
from tutti.report import Callback, log, output_dir, result
from tutti.results import Evaluation, Record, Status, Table
from tutti.runs import Run, check, get, ls, preview, run

__all__ = [
    "Callback",
    "Error",
    "Evaluation",
    "Recipe",
    "Record",
    "Run",
    "RunError",
    "Server",
    "Status",
    "Table",
    "UsageError",
    "WaitTimeoutError",
    "chat",
    "check",
    "eval",
    "get",
    "log",
    "ls",
    "output_dir",
    "predict",
    "preview",
    "result",
    "run",
    "serve",
]
