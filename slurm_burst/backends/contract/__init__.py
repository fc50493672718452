"""What the daemon relies on in a backend, as pytest classes. They need the extra `slurm-burst[contract]`.

Inherit from BackendContract, and from each other class whose subject your cloud has:

    class TestMyCloud(BackendContract, FaultContract):
        @pytest.fixture
        def standin(self):
            return MyStandIn()
"""

import pytest

# Pytest explains a failed assert only in modules that it is told of before they are imported.
_MODULES = ("backend", "driver", "faults", "groups", "queueing", "spot", "tagging", "templates")
pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in _MODULES))

from slurm_burst.backends.contract.backend import BackendContract  # noqa: E402
from slurm_burst.backends.contract.faults import FaultContract  # noqa: E402
from slurm_burst.backends.contract.groups import GroupContract  # noqa: E402
from slurm_burst.backends.contract.queueing import QueueContract  # noqa: E402
from slurm_burst.backends.contract.spot import SpotContract  # noqa: E402
from slurm_burst.backends.contract.tagging import TagContract  # noqa: E402
from slurm_burst.backends.contract.templates import TemplateContract  # noqa: E402

__all__ = [
    "BackendContract",
    "FaultContract",
    "GroupContract",
    "QueueContract",
    "SpotContract",
    "TagContract",
    "TemplateContract",
]
