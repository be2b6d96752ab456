"""A recipe's token stores: from the cache if it has them for the same data, tokenizer, template and settings."""

import contextlib
import errno
import hashlib
import inspect
import json
import os
import shutil
import sys
import tempfile
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tutti_trainer.data import cache, sources
from tutti_trainer.data.chat import new_tokens
from tutti_trainer.data.images import stored
from tutti_trainer.data.labeller import Labeller, RowFormats
from tutti_trainer.data.pipeline import Pipeline, Tally
from tutti_trainer.data.settings import DataSettings
from tutti_trainer.data.store import Writer, path_renamer
from tutti_trainer.spec import events
from tutti_trainer.spec.config import Source
from tutti_trainer.spec.errors import ExplainedError, InputError


@dataclass(frozen=True)
class Tokenised:
    """`folder` has a store for each of `tallies`. `paths` are the files read, as `notices` and the stores name them.

    `moved` gives this run's path for each, if the tokens were made from equal files elsewhere.
    """

    folder: str
    tallies: dict[str, dict[str, Any]]
    fingerprint: str
    max_length: int
    chat_template: Any
    terminators: list[str]
    changes: list[str]
    notices: list[str]
    paths: list[str]
    origins: dict[str, dict[str, list[Any]]]
    cached: bool = False
    moved: dict[str, str] = field(default_factory=dict)


def obtain(
    settings: DataSettings,
    formats: RowFormats,
    tokenizer: Any,
    model_config: Any,
    hold: contextlib.ExitStack,
    salt: str = "",
) -> Tokenised:
    """The folder stays until `hold` is closed. Another `salt` makes the tokens anew."""
    pipeline = Pipeline(settings, formats, tokenizer, model_config)
    parts = [
        part for source in (settings.data.train, settings.data.eval) if source for part in source.mixture or [source]
    ]
    paths = [path for part in parts for path in pipeline.reader.files(part)]
    root, limit = cache.folder(), cache.limit()
    if limit:
        stamps = _stamps(paths)
        key = _key(settings, formats[pipeline.objective], tokenizer, pipeline, parts, salt)
        try:
            entry = cache.Entry(root, key)
            hold.callback(cache.trim, root, limit)
            hold.callback(entry.release)
            with entry.turn():
                if (content := entry.read()) and _has_same_images(entry.stores, moved=content["paths"] != paths):
                    return _recalled(Tokenised(**content), entry.stores, paths, pipeline.objective_notice)
                entry.empty()
                made = replace(_write(settings, pipeline, entry.stores, paths), cached=True)
                if _stamps(paths) != stamps:
                    raise InputError("the data changed while it was being read", "Run again once it is written.")
                entry.commit(asdict(made))
            cache.trim(root, limit)
            return made
        except OSError as error:
            hold.close()
            events.notice(f"tokens are not kept in {root}: {error.strerror}; {cache.FOLDER_VARIABLE} names another")
    scratch = Path(tempfile.mkdtemp(prefix="tutti-tokens-"))
    hold.callback(shutil.rmtree, scratch, ignore_errors=True)
    try:
        return _write(settings, pipeline, scratch, paths)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        hint = f"Free some space, or set {cache.FOLDER_VARIABLE} to a folder with five bytes for each token."
        raise ExplainedError("DiskFull", f"{scratch.parent} has no room for the tokens", hint) from None


def _has_same_images(stores: Path, *, moved: bool) -> bool:
    """The key cannot cover them, since only the rows say which they are. Data that has moved names other files."""
    return not (stored.names_files(stores) if moved else stored.files_changed(stores))


def _stamps(paths: list[str]) -> list[tuple[int, int]]:
    stamps = []
    for path in paths:
        try:
            status = os.stat(path)
        except OSError as error:
            raise sources.unreadable(path, error) from None
        stamps.append((status.st_size, status.st_mtime_ns))
    return stamps


def _content(path: str) -> str:
    try:
        return cache.sha256(path)
    except OSError as error:
        raise sources.unreadable(path, error) from None


def _key(
    settings: DataSettings,
    row_format: type[Labeller],
    tokenizer: Any,
    pipeline: Pipeline,
    parts: list[Source],
    salt: str,
) -> str:
    """Files count by name and content, not by place or time: a cluster fetches them anew for each run."""
    # These settings only select and order examples, so they do not change the stored tokens.
    data = replace(settings.data, train=Source(), eval=None, holdout=0, shuffle=False, drop_last=False, seed=0)
    data = replace(data, holdout_copies_together=False, preprocess=None)
    sampling = settings.objective.sampling
    ingredients = {
        "data": [
            [asdict(replace(part, files=None)), [(Path(p).name, _content(p)) for p in pipeline.reader.files(part)]]
            for part in parts
        ],
        # Cached paths are mapped one to one, so a file listed twice must not match two equal files.
        "distinct files": len({path for part in parts for path in pipeline.reader.files(part)}),
        "splits": [len(settings.data.train.mixture or []), settings.data.eval is not None],
        "settings": [asdict(data), settings.dialect, pipeline.max_length, pipeline.vocabulary],
        # Not the others that the recipe allowed: `tutti eval` names only the chosen one.
        "objective": [pipeline.objective, *([sampling.max_tokens, bool(sampling.toolset)] if sampling else [0])],
        "template": [tokenizer.chat_template, bool(settings.model.chat_template)],
        "defaults": [settings.model.system_prompt, settings.model.chat_template_kwargs],
        "tokenizer": [tokenizer.special_tokens_map, tokenizer.split_special_tokens],
        "images": pipeline.image_settings(),
        "stops": new_tokens.possible_stops(settings.model, tokenizer),
        "code": cache.source_digests("data"),
        # An objective may define its format in its own file.
        "format": [row_format.__name__, inspect.getsource(sys.modules[row_format.__module__])],
        "libraries": [metadata.version(name) for name in ("transformers", "tokenizers", "jinja2")],
        "preprocess": pipeline.preprocessor and pipeline.preprocessor.cache_key(),
        "salt": salt,
    }
    digest = hashlib.sha256(json.dumps(ingredients, default=str).encode())
    digest.update(tokenizer.backend_tokenizer.to_str().encode())
    return digest.hexdigest()[:32]


def _recalled(kept: Tokenised, folder: Path, paths: list[str], objective_notice: str) -> Tokenised:
    """Gives the notices of the run that made the tokens, about the files where they now lie."""
    events.phase("Preparing the data: its tokens are in the cache")
    moved = dict(zip(kept.paths, paths, strict=True)) if kept.paths != paths else {}
    for message in filter(None, (objective_notice, *map(path_renamer(moved), kept.notices))):
        events.notice(message)
    return replace(kept, folder=str(folder), moved=moved)


def _write(settings: DataSettings, pipeline: Pipeline, folder: Path, paths: list[str]) -> Tokenised:
    tallies, origins = {}, {}

    def write(name: str, source: Source, max_rows: int) -> str:
        writer, tally = Writer(folder / name), Tally()
        try:
            for group in pipeline.examples(source, max_rows, tally):
                writer.add(*group)
        finally:
            fingerprint = writer.close()
        tallies[name], origins[name] = asdict(tally), pipeline.origins
        return fingerprint

    fingerprint = write("train", settings.data.train, settings.data.max_train_rows)
    # Held-out rows have no say in how the model is prompted, nor in why its training data changed.
    chat_template, changes = pipeline.serving_template(), sorted(pipeline.changes)
    if settings.data.eval:
        write("eval", settings.data.eval, settings.data.max_eval_rows)
    return Tokenised(
        folder=str(folder),
        tallies=tallies,
        fingerprint=fingerprint,
        max_length=pipeline.pack_length if settings.data.packing else pipeline.max_length,
        chat_template=chat_template,
        terminators=sorted(pipeline.seen.terminators),
        changes=changes,
        notices=[notice for notice in pipeline.notices if notice != pipeline.objective_notice],
        paths=paths,
        origins=origins,
    )
