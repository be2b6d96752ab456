"""Regular expressions that the Go side applies too, so they keep to the syntax that both know.

trainer/patterns.go says what each is for.
"""

import json
import pkgutil
import re

_TEXTS = json.loads(pkgutil.get_data(__name__, "patterns.json") or b"")

CONSEQUENCE = re.compile(_TEXTS["consequence"])
EXCEPTION = re.compile(_TEXTS["exception"])
RANK_PREFIX = re.compile(_TEXTS["rank_prefix"])
TORCHRUN_EXIT = re.compile(_TEXTS["torchrun_exit"])
NCCL_WATCHDOG = re.compile(_TEXTS["nccl_watchdog"])
NO_RDMA = re.compile(_TEXTS["no_rdma"])
SECRET_NAME = re.compile(_TEXTS["secret_name"])
MAYBE_SECRET_NAME = re.compile(_TEXTS["maybe_secret_name"])
URL_PASSWORD = re.compile(_TEXTS["url_password"])
INNER_PASSWORD = re.compile(_TEXTS["inner_password"])
MODEL_FILE = re.compile(_TEXTS["model_file"])
