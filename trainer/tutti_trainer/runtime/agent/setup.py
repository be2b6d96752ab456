"""What a pod does around training: packages and inputs before it, the upload after it."""

import json
import os
import ssl
import sys
import tempfile
import zipfile
from pathlib import Path

from tutti_trainer.runtime.agent import packages
from tutti_trainer.runtime.agent.output import Output
from tutti_trainer.runtime.agent.spec import ENV_SCRIPT, Place, Spec, state_folder
from tutti_trainer.runtime.coordination.store import ENV_STATE
from tutti_trainer.spec.errors import ExplainedError

_ENV_INSTALLED = "TUTTI_INSTALLED"
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE")


def install(spec: Spec, output: Output) -> None:
    """Returns only in a Python that has the packages, which may mean starting this process again."""
    if not spec.root or os.environ.get(_ENV_INSTALLED):
        return
    _trust_private_ca()
    python = packages.interpreter(Path(spec.root), spec.requirements, spec.constraints, output)
    if spec.tracker_requirements and Place().node == 0:
        try:
            os.environ["TUTTI_TRACKER_PYTHON"] = packages.interpreter(
                Path(spec.root), spec.tracker_requirements, "", output
            )
        except ExplainedError as error:
            output.event("notice", message=f"training goes on without its trackers: {error.message}")
    os.environ[_ENV_INSTALLED] = "1"
    if python != sys.executable:
        output.flush()
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(python), os.environ["PATH"]])
        os.execv(python, [python, *sys.argv])


def install_optional(spec: Spec, place: Place, output: Output) -> None:
    if not spec.optional_requirements:
        return
    # A running Ray cluster has no shared storage, and there the replica's own folder serves.
    root = Path(spec.root).absolute()
    # A self-test has no state folder.
    failed = Path(os.environ.get(ENV_STATE, root), f"no-optional-packages-{place.launch}")
    if folder := packages.add_on(root, spec.optional_requirements, failed, output):
        # Ranks are forked from this process, or else started anew.
        sys.path.insert(0, str(folder))
        _put_on_path(str(folder))


def _put_on_path(entry: str) -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [entry, os.environ.get("PYTHONPATH")]))


def offer_reporting(spec: Spec) -> None:
    """Lets a script import tutti, which is in this process's own archive."""
    if spec.script:
        os.environ[ENV_SCRIPT] = json.dumps(spec.script | {"output": os.path.abspath(spec.script["output"])})
        _put_on_path(os.path.abspath(sys.argv[0]))


def place_triton_cache(spec: Spec) -> None:
    """On a cluster the working directory is the replica's own scratch, which unlike TMPDIR outlasts restarts."""
    on_cluster = bool(spec.requirements)
    if spec.needs_gpu and on_cluster and "TRITON_HOME" not in os.environ:
        os.environ.setdefault("TRITON_CACHE_DIR", str(Path.cwd() / ".triton" / "cache"))


def _trust_private_ca() -> None:
    """Adds to the public authorities, since each of these variables replaces them."""
    if not (folder := os.environ.get("TUTTI_CA_FOLDER")):
        return
    public = ssl.get_default_verify_paths().cafile
    files = [*([Path(public)] if public else []), *(file for file in Path(folder).iterdir() if file.is_file())]
    bundle = Path(tempfile.gettempdir(), "tutti-ca.pem")
    bundle.write_text("\n".join(file.read_text() for file in files))
    os.environ.update(dict.fromkeys(_CA_VARIABLES, str(bundle)))


def fetch(spec: Spec, output: Output) -> None:
    """Brings each input to shared storage once for the whole run, however many pods ask."""
    for number, source in enumerate(spec.fetch):
        from tutti_trainer.runtime import transfer

        fetched = state_folder() / f"fetched-{number}"
        output.phase(f"Fetching {source['uri']}")
        with packages.locked(Path(source["to"]), output):
            if not fetched.exists():
                output.line(None, f"fetching {source['uri']}")
                transfer.fetch(source["uri"], Path(source["to"]))
                fetched.touch()


def unpack_code(spec: Spec) -> None:
    if spec.code:
        zipfile.ZipFile(spec.code).extractall()
