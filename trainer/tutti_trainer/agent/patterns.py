"""Regular expressions that the Go side applies too, so they keep to the syntax that both know."""

import json
import pkgutil
import re

_TEXTS = json.loads(pkgutil.get_data(__name__, "patterns.json") or b"")

LOST_PEER = re.compile(_TEXTS["lost_peer"])
SECRET_NAME = re.compile(_TEXTS["secret_name"])
MAYBE_SECRET_NAME = re.compile(_TEXTS["maybe_secret_name"])
URL_PASSWORD = re.compile(_TEXTS["url_password"])
INNER_PASSWORD = re.compile(_TEXTS["inner_password"])
