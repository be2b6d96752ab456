"""Pushes a model to the Hugging Face Hub in one commit, through the Hub's own client. Nothing here imports torch."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from huggingface_hub.hf_api import RepoFile

from tutti_trainer.runtime.agent import patterns
from tutti_trainer.spec.config import Hub
from tutti_trainer.spec.errors import InputError

# By its name in the repository, a file's path or its content.
Files = dict[str, Path | bytes]


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 412:
            hint = "Nothing was committed. The same push compares the files anew."
            raise InputError(f"{repo} was changed during this push", hint) from None
        if status in (401, 403):
            hint = "Export an HF_TOKEN that may write to it."
            raise InputError(f"the Hub does not let this token write to {repo}", hint) from None
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        hint = "No part of a model was committed. The same push goes on from the files that have arrived."
        raise InputError(f"the push to {repo} failed: {reason}", hint) from None


class Repository:
    """Making one checks the token, and creates the repository if need be. `overwrite_hint` is how the user may."""

    def __init__(self, hub: Hub, overwrite_hint: str) -> None:
        if not get_token():
            raise InputError("a push to the Hub needs a token", "Export an HF_TOKEN that may write.")
        self._hub, self._hint, self._api = hub, overwrite_hint, HfApi()
        with _explained(hub.repo):
            self.name: str = self._api.create_repo(hub.repo, private=hub.private, exist_ok=True).repo_id
            self._check_may_write()
            about = self._api.model_info(self.name)
            self._head: str = about.sha or ""
            self._files = self._listing(self._head)
        if hub.private and not about.private:
            hint = "Choose another, or ask for a public push: --public, or in a recipe hub_private_repo: false."
            raise InputError(f"{self.name} exists and is public", hint)
        self.is_private = bool(about.private)

    def _check_may_write(self) -> None:
        """create_repo forgives a refusal if the repository can be read."""
        try:
            self._api.auth_check(self.name, write=True)
        except errors.HfHubHTTPError as error:
            # A server that only imitates the Hub may lack this route.
            if error.response.status_code != 404 or isinstance(error, errors.RepositoryNotFoundError):
                raise

    def _listing(self, commit: str) -> dict[str, RepoFile]:
        try:
            entries = list(self._api.list_repo_tree(self.name, recursive=True, revision=commit or None))
        except errors.RevisionNotFoundError:
            return {}
        return {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}

    def _refuse(self, names: list[str]) -> None:
        if names and not self._hub.overwrite:
            raise InputError(f"{self.name} already holds {', '.join(sorted(names)[:4])}", self._hint)

    def check_empty(self) -> None:
        """For before training, when nothing is known of the files to come."""
        self._refuse([name for name in self._files if patterns.MODEL_FILE.search(name)])

    def push(self, files: Files) -> str:
        """Returns the commit. Large files that the Hub has from an earlier try are not sent again."""
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        fresh = [addition for addition in additions if not _holds(self._files, addition)]
        # Loaders would take what is left of another model for a part of this one.
        stale = [name for name in self._files if name not in files and patterns.MODEL_FILE.search(name)]
        self._refuse(stale + [addition.path_in_repo for addition in fresh if addition.path_in_repo in self._files])
        if not fresh and not stale:
            return self._head
        with _explained(self.name):
            commit = self._api.create_commit(
                self.name,
                [*fresh, *map(CommitOperationDelete, stale)],
                commit_message="Push a model with tutti",
                # The Hub refuses the commit if someone else has pushed since the files were compared.
                parent_commit=self._head or None,
            )
            arrived = self._listing(commit.oid)
        if wrong := [addition.path_in_repo for addition in additions if not _holds(arrived, addition)]:
            raise InputError(f"after the push, {wrong[0]} in {self.name} is missing or differs", self._hint)
        return str(commit.oid)


def _holds(listing: dict[str, RepoFile], addition: CommitOperationAdd) -> bool:
    there = listing.get(addition.path_in_repo)
    if there is None or there.size != addition.upload_info.size:
        return False
    if there.lfs:
        return bool(there.lfs.sha256 == addition.upload_info.sha256.hex())
    # Git object ids are SHA-1 or SHA-256, which their length tells apart.
    algorithm = hashlib.sha256 if len(there.blob_id) == 64 else hashlib.sha1
    with addition.as_file() as file:
        return bool(there.blob_id == algorithm(b"blob %d\0" % there.size + file.read()).hexdigest())


def publishable(folder: Path, names: list[str], base_name: str) -> Files:
    """A result's files, without the path of its base model. internal/model/push does the same for `tutti push`."""
    files: Files = {name: folder / name for name in names}
    if "adapter_config.json" in files:
        settings = json.loads((folder / "adapter_config.json").read_bytes())
        base = settings["base_model_name_or_path"]
        if os.path.isabs(base) or "://" in base:
            settings["base_model_name_or_path"] = base_name
            files["adapter_config.json"] = json.dumps(settings, indent=2).encode()
    return files
