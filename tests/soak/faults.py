"""The faults of a soak. Each is a generator that does its harm, yields how long it lasts, and undoes it."""

import signal

from tests.e2e.steps import delete_journal


def _victim(standin, random, **traits):
    running = [m for m in standin.live() if m.state == "running" and traits.items() <= vars(m).items()]
    return random.choice(running) if running else None


def _setting(name, value, *seconds):
    def fault(site, standin, random):
        usual = getattr(standin, name)
        if usual != value:
            setattr(standin, name, value)
            yield random.uniform(*seconds)
            setattr(standin, name, usual)

    return fault


def _ending(**how):
    def fault(site, standin, random):
        if machine := _victim(standin, random):
            standin.end(machine.id, **how)
            yield 0

    return fault


def spot_notice(site, standin, random):
    if machine := _victim(standin, random, capacity="spot"):
        machine.spot_notice = True
        yield 10
        standin.end(machine.id, by="reclaim")


def failed_health_check(site, standin, random):
    if machine := _victim(standin, random):
        machine.impaired = True
        yield 0


def shortage(site, standin, random):
    pool = random.choice([{}, {"capacity": "spot"}, {"zone": random.choice(standin.zones)}])
    standin.set_stock(random.choice([0, 0, 2]), **pool)
    yield random.uniform(10, 40)
    standin.set_stock(None, **pool)


def unreachable_api(site, standin, random):
    standin.go_offline()
    yield random.uniform(3, 20)
    standin.go_online()


def lost_reply(site, standin, random):
    standin.lost_replies += 1
    yield 0


def failing_boots(site, standin, random):
    site.machines(standin).failing = True
    yield random.uniform(3, 10)
    site.machines(standin).failing = False


def reload(site, standin, random):
    site.reload_daemon()
    yield 0


def controller_restart(site, standin, random):
    site.restart_slurmctld()
    yield 0


def daemon_kill(site, standin, random):
    """In the gap a hook may start a detached daemon, which must then give way."""
    site.stop_daemon(how=signal.SIGKILL)
    if random.random() < 0.25:
        delete_journal(site)
    yield random.choice([0, 0, 5])
    site.start_daemon()


FAULTS = {
    "reclaim": _ending(by="reclaim"),
    "stop": _ending(state="stopped"),
    "termination by hand": _ending(),
    "spot notice": spot_notice,
    "failed health check": failed_health_check,
    "shortage": shortage,
    "quota": _setting("quota", 2, 10, 30),
    "unreachable API": unreachable_api,
    "silent API": _setting("hanging", True, 3, 15),
    "empty listings": _setting("empty_listings", True, 3, 10),
    "late listings": _setting("listing_lag", 5, 10, 30),
    "lost reply": lost_reply,
    "failing boots": failing_boots,
    "reload": reload,
    "slurmctld restart": controller_restart,
}
