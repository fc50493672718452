"""docs/install.md from step 4 to its end, with the mistakes that a new admin makes on the way."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.harness import offline
from tests.harness.site import Site
from tests.harness.users import in_view
from tests.setup.conftest import Desk
from tests.standins.ec2_account import SECURITY_GROUP

KEYS = "[default]\naws_access_key_id = testing\naws_secret_access_key = testing\n"


class SiteWithoutCredentials(Site):
    """Programs keep the guard, and get credentials only through the config."""

    @property
    def environment(self):
        return {name: value for name, value in offline.ENVIRONMENT.items() if "ACCESS_KEY" not in name}

    def as_root(self, *arguments, status=0):
        command = in_view([str(offline.INSTALLED / "slurm-burst"), *map(str, arguments)])
        done = self.slurm.run(*command, check=False, environment=self.environment)
        assert done.returncode == status, done
        return done.stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
@pytest.mark.long
def test_from_an_existing_cluster_to_a_job_on_each_cloud_and_back():
    with SiteWithoutCredentials() as site:
        ec2, gce = site.ec2, site.gce
        sources = {
            "aws": ec2.source(template={"image": ec2.image, "security_groups": SECURITY_GROUP}),
            "gcp": gce.managed_source(),
        }
        resources = {
            cloud: {"max_nodes": 1, "cpus": 1, "memory": 500, "sources": [source]}
            for cloud, source in sources.items()
        }
        config = {"queues": {"cloud": {"idle_time": 600, "resources": resources}}}
        site.start(config, daemon=False, user="slurm", on_premises=1)

        files = {cloud: site.directory / f"{cloud}-credentials" for cloud in sources}
        files["aws"].write_text(KEYS)
        shutil.copy(gce.environment()["GOOGLE_APPLICATION_CREDENTIALS"], files["gcp"])
        for file in files.values():
            file.chmod(0o600)
        site.write_config(config | {"defaults": {c: {"credentials_file": str(f)} for c, f in files.items()}})
        assert "2 changes made" in site.as_root("templates", "apply")
        assert site.as_root("check", status=1).count("SlurmUser slurm cannot list instances") == 2
        for file in files.values():
            shutil.chown(file, "slurm")
        assert "0 errors" in site.as_root("check")

        # The service was never started, so a hook starts a daemon.
        jobs = {cloud: site.sbatch("echo $SLURMD_NODENAME", f"--constraint={cloud}") for cloud in sources}
        for cloud, job in jobs.items():
            site.wait_for_job(job)
            assert site.output(job) == f"cloud-{cloud}-1\n"
        assert "started by a hook" in site.as_root("status")

        assert "Nothing is left" in site.as_root("teardown", "--yes")
        assert (site.live(), list(ec2.account.templates)) == ([], ["prebuilt"])
        assert "-PartitionName=cloud " in site.as_root("conf", "--uninstall")
        site.restart_slurmctld()
        (site.directory / "slurm-burst-gate").unlink()
        assert site.slurm.run("srun", "--partition=local", "printenv", "SLURMD_NODENAME").stdout == "local1\n"


def test_the_steps_for_a_managed_slurm_conf_work_in_their_order_on_a_site_with_a_tree(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    desk = Desk(tmp_path)
    desk.site("TopologyPlugin=topology/tree", "GresTypes=gpu")
    (tmp_path / "topology.conf").write_text("SwitchName=rack Nodes=old[1-4]\n")
    (tmp_path / "gres.conf").write_text("AutoDetect=nvml\n")
    desk.write(cpus=2, memory=1000, gpus=1)
    page = (Path(__file__).parents[2] / "docs/install.md").read_text()
    steps = re.findall(r"\| `slurm-burst (conf .*--output \S+)` \| `(Include \S+)` to (\S+) \|", page)
    assert len(steps) == 3
    for command, line, name in steps:
        desk.run(*command.replace("/etc/slurm", str(tmp_path)).split())
        with (tmp_path / name).open("a") as file:
            file.write(f"{line}\n")
    assert desk.run("conf").stderr == ""
