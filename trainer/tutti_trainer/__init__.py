"""The part of tutti that runs inside a training process."""

import os
import pkgutil
from contextlib import suppress

# A job gets the source as several archives in neighbouring folders, as one is too large for a ConfigMap (archive.go).
with suppress(OSError):
    for _part in (pkgutil.get_data(__name__, "parts.txt") or b"").decode().split():
        __path__.append(os.path.abspath(os.path.join(__path__[0], "../../..", _part, __name__)))
