"""The tree of accounts, on a real slurmctld with slurmdbd and MariaDB."""

import pytest

from slurm_burst.slurm import associations
from tests.harness.accounting import Accounting, needs_accounting
from tests.slurm.cluster import Cluster, connect_to, wait_until


@needs_accounting
@pytest.mark.slow
def test_accounts_and_their_members_are_read_while_slurmdbd_is_down_and_data_is_private():
    parents = {"physics": "root", "optics": "physics", "thin films": "optics"}
    with Cluster(1) as cluster:
        accounting = Accounting(cluster)
        cluster.configure({"PrivateData": "accounts,usage,users,cloud"})
        cluster.start()
        accounting.add_accounts(parents, users={"bin": ["optics", "thin films"], "daemon": ["physics"]})
        controller = connect_to("scontrol", cluster.conf)
        wait_until(lambda: controller.account_parents() == parents)

        accounting.sacctmgr("modify", "account", "thin films", "set", "parent=physics")
        parents["thin films"] = "physics"
        wait_until(lambda: controller.account_parents() == parents)

        accounting.stop_slurmdbd()
        cluster.stop_controller()
        cluster.start_controller()
        assert controller.account_parents() == parents
        assert associations.accounts_of(controller.commands, "bin") == {"optics", "thin films"}
        assert associations.accounts_of(controller.commands, "nobody") == set()
