"""Keeps memory and history bounded."""

from slurm_burst.daemon.context import Context

INTERVAL = 30
# Longer than any cloud's listing lags behind.
_SETTLING_TIME = 600


def forget_old(context: Context) -> None:
    memory, config, now = context.memory, context.config, context.now
    settled = now - _SETTLING_TIME
    memory.buried = {id: at for id, at in memory.buried.items() if at > settled}
    memory.suspended = {name: at for name, at in memory.suspended.items() if at > settled}
    memory.catalogs = {key: catalog for key, catalog in memory.catalogs.items() if key in config.sources}
    memory.breakers = {id: breaker for id, breaker in memory.breakers.items() if id in config.resources}
    memory.backoffs = {
        key: backoff
        for key, backoff in memory.backoffs.items()
        if backoff.source in config.sources and now - backoff.until < config.sync.max_backoff
    }
    # What a launch that was given up has made by now shows in a listing, and goes as an orphan.
    memory.launches = {
        token: launch
        for token, launch in memory.launches.items()
        if not (0 < launch.abandoned_at < now - _SETTLING_TIME / 2 and launch.location in memory.listed)
    }
    in_use = {source.location for source in config.sources.values()}
    in_use |= {tracked.location for tracked in memory.instances.values()}
    in_use |= {launch.location for launch in memory.launches.values()}
    in_use |= {location for location, _ in memory.groups}
    memory.locations = {
        location: at
        for location, at in memory.locations.items()
        if location in in_use or location not in memory.listed or at > settled
    }
    context.ports.journal.prune(now - config.sync.history)
