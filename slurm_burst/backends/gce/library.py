"""google-cloud-compute, with each client loaded when it is first used.

The package's __init__ imports all its 129 clients, which costs the daemon about 45 MB and a second or more.
It marks them for lazy import, but only Python 3.15 heeds that.
"""

import importlib
import importlib.util
import re
import sys
from contextlib import suppress
from types import ModuleType

_NAME = "google.cloud.compute_v1"
# No launch should wait for an import.
_USED_BY_A_LAUNCH = ("RegionInstancesClient", "RegionOperationsClient")


def _find(name: str) -> object:
    """A client or a message type, from the module that Google's generator puts it in."""
    package = sys.modules[_NAME]
    if name[0].isupper():
        service = re.sub("(?<=.)(?=[A-Z])", "_", name.removesuffix("Client")).lower()
        module = f"services.{service}" if name.endswith("Client") else "types"
        with suppress(ModuleNotFoundError, AttributeError):
            return getattr(importlib.import_module(f"{_NAME}.{module}"), name)
    elif name not in ("__all__", "__version__"):
        raise AttributeError(name)  # a submodule, which the import system then finds by itself
    # Anything else needs the whole package, as another backend or a later release may.
    vars(package).pop("__getattr__", None)
    return getattr(importlib.reload(package), name)


def _load() -> ModuleType:
    spec = importlib.util.find_spec(_NAME)
    if not spec:
        raise ModuleNotFoundError(f"No module named {_NAME!r}", name=_NAME)
    package = importlib.util.module_from_spec(spec)
    vars(package)["__getattr__"] = _find
    package = vars(sys.modules["google.cloud"])["compute_v1"] = sys.modules.setdefault(_NAME, package)
    for name in _USED_BY_A_LAUNCH:
        getattr(package, name)
    return package


compute_v1 = _load()
