"""What grants need of slurm.conf."""

import pytest

from tests.setup.test_conf import pairs
from tests.setup.test_settings import SIZE


@pytest.mark.parametrize(("enforced", "warns"), [("nosteps", True), ("limits,qos", False)])
def test_grants_need_jobs_to_keep_to_their_accounts_and_their_time_limits(desk, enforced, warns):
    desk.site("OverTimeLimit=5", f"AccountingStorageEnforce={enforced}")
    desk.write(top={"accounts": {"physics": {"total": 1}}}, **SIZE)
    done = desk.run("conf")
    assert pairs(done.stdout, "PartitionName")["OverTimeLimit"] == "0"
    assert ("any --account" in done.stderr) == warns
