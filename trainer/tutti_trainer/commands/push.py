"""`tutti push` to the Hub (internal/model/push/hub.go)."""

from pathlib import Path
from typing import Any

from tutti_trainer.shipping import to_hub
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Hub


def main(request: dict[str, Any]) -> None:
    """Without files it only finds out whether a push could work."""
    hub = Hub(**request["hub"])
    repository = to_hub.Repository(hub, "Choose another repository, or add --overwrite.")
    if not request["files"]:
        return
    if repository.is_private and not hub.private:
        events.notice(f"{repository.name} exists and stays private; its settings on the Hub can change that")
    commit = repository.push({name: Path(path) for name, path in request["files"].items()})
    events.emit("text", name=repository.name, message=commit)
