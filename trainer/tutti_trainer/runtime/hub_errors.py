"""Turns the Hub's refusals into plain words, for models and data sets alike."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tutti_trainer.spec.errors import InputError


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _explain(kind: str, name: str, error: Exception) -> InputError | None:
    # Exceptions are matched by class name, to avoid importing every library that may raise them.
    names = {base.__name__ for cause in _causes(error) for base in type(cause).__mro__}
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in _causes(error)}
    text = str(error)
    if os.path.isabs(name) and not os.path.exists(name):
        return InputError(f"{kind} {name} does not exist", "Put that folder back, or name the place where it is now.")
    if "trust_remote_code" in text:
        return InputError(f"{kind} {name} brings its own Python code", "Read it, then set trust_remote_code: true.")
    if "scripts are no longer supported" in text:
        hint = "Name a copy that holds the rows as files, or download them and name those."
        return InputError(f"{kind} {name} is a loading script, and datasets no longer runs those", hint)
    # transformers takes a tokenizer.model for tiktoken's once it has failed to import sentencepiece.
    if "is required to read a `tiktoken` file" in text:
        hint = (
            "Where sentencepiece and protobuf are installed, run "
            f"AutoTokenizer.from_pretrained({name!r}).save_pretrained(DIR). Then set tokenizer_name_or_path to DIR."
        )
        return InputError(f"{kind} {name} has a tokenizer.model but no tokenizer.json, which tutti reads", hint)
    if "GatedRepoError" in names or "gated" in text:
        page = f"https://huggingface.co/{'datasets/' if kind == 'data set' else ''}{name}"
        return InputError(f"{kind} {name} is gated", f"Accept its terms at {page}, then export HF_TOKEN.")
    if "RevisionNotFoundError" in names:
        return InputError(f"{kind} {name} has no such revision", "Check model_revision.")
    if names & {"RepositoryNotFoundError", "DatasetNotFoundError"} or statuses & {401, 403, 404}:
        hint = "Check the spelling. If it is private or gated, export an HF_TOKEN that may read it."
        return InputError(f"{kind} {name} was not found on the Hugging Face Hub, or you may not read it", hint)
    if names & {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "ConnectionError", "TransportError"}:
        hint = "Check the name, the network, HF_ENDPOINT and HF_HUB_OFFLINE, or name a local folder."
        return InputError(f"{kind} {name} is not cached, and the Hugging Face Hub did not provide it", hint)
    if isinstance(error, OSError | ValueError) or "SafetensorError" in names:
        hint = "Check that the folder is whole." if os.path.isdir(name) else ""
        return InputError(f"{kind} {name} cannot be loaded: {text.strip().partition(chr(10))[0]}", hint)
    return None


@contextmanager
def explained(kind: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise _explain(kind, name, error) or error from None
