"""`ssh` and `console`. tests/machines runs them against a real sshd and a real console."""

import shutil

import pytest

from tests.e2e.steps import CLOUDS, NEVER_IDLE, boot_nothing, power_down, power_up, queues, resource
from tests.harness import offline

needs_ssh = pytest.mark.skipif(not shutil.which("ssh"), reason="this host has no ssh client")


@needs_ssh
def test_ssh_goes_to_the_nodes_address_and_keeps_a_host_key_for_each_instance(site):
    site.start(queues(NEVER_IDLE, q=resource(site.ec2.source())), on_premises=1)
    boot_nothing(site.ec2)

    def ssh(destination, *arguments):
        """As on a login host, which has no config. With -G, ssh prints its settings and connects nowhere."""
        program = [str(offline.INSTALLED / "slurm-burst"), "ssh", f"--config={site.directory}/none.yaml"]
        done = site.slurm.run(*program, destination, "--", "-G", "-F", "/dev/null", *arguments, check=False)
        return dict(line.split(" ", 1) for line in done.stdout.splitlines()) or done.stderr

    assert "q-r-1 has no instance: it is CLOUD+IDLE+POWERED_DOWN" in ssh("q-r-1")
    assert "Slurm shows no node q-r-9" in ssh("q-r-9")
    assert "is not one node's name" in ssh("q-r-[1-2]")
    assert (ssh("local1")["hostname"], "hostkeyalias" in ssh("local1")) == ("127.0.0.1", False)

    (booting,) = power_up(site, "q-r-1")
    settings = ssh("ann@example.org@q-r-1", "-p", "2222", "echo", "$(id)")
    assert (settings["hostname"], settings["hostkeyalias"]) == (booting.address, booting.id)
    assert (settings["user"], settings["port"]) == ("ann@example.org", "2222")
    assert settings["stricthostkeychecking"] == "ask"
    site.scontrol("update", "NodeName=q-r-1", "NodeAddr=::1")
    assert ssh("q-r-1")["hostname"] == "::1"

    power_down(site, "q-r-1")
    site.wait_for_zero()
    assert "has no instance" in ssh("q-r-1")


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.long
def test_console_is_live_while_the_instance_exists_and_saved_once_it_has_failed(site, cloud):
    standin = site.cloud(cloud)
    site.start(queues(NEVER_IDLE, q=resource(standin.source())))
    sound, sick = power_up(site, "q-r-1", "q-r-2")
    site.wait_until(lambda: site.status()["resources"]["q/r"]["nodes"]["idle"] == 2)
    with (site.machines().guest(sick).home / "dev/console").open("a") as console:
        console.write("\x1b[31mI/O error\x1b[0m\x1b]0;title\x07\r\n")
    site.wait_until(lambda: "I/O error" in sick.console)

    live = site.burst("console", "q-r-2")
    assert live.stderr.startswith(f"The live console of {sick.id} (q-r-2)")
    assert live.stdout.endswith("I/O error ]0;title \n")

    sick.impaired = True
    power_down(site, "q-r-1")
    site.wait_for_zero()
    site.wait_until(lambda: site.status()["instances"] == 0)
    saved = site.burst("console", sick.id)
    assert saved.stderr.startswith(f"The saved console of {sick.id} (q-r-2)")
    assert saved.stdout == live.stdout
    assert f"{sound.id} has ended" in site.burst("console", "q-r-1", check=False).stderr
    assert "the journal has no instance" in site.burst("console", "../lock", check=False).stderr
