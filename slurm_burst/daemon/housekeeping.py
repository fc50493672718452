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
    known = memory.listed | memory.unusable
    memory.launches = {
        token: launch
        for token, launch in memory.launches.items()
        if not (0 < launch.abandoned_at < now - _SETTLING_TIME / 2 and launch.location in known)
    }
    memory.groups = {key: due for key, due in memory.groups.items() if key[0] not in memory.unusable}
    in_use = {source.location for source in config.sources.values()}
    if in_use <= memory.listed and not memory.uncounted:
        keys = {*config.sources, *(tracked.instance.source for tracked in memory.instances.values())}
        memory.recipes = {key: recipe for key, recipe in memory.recipes.items() if key in keys}
    in_use |= {tracked.location for tracked in memory.instances.values()}
    in_use |= {launch.location for launch in memory.launches.values()}
    in_use |= {location for location, _ in memory.groups}
    for location, at in list(memory.locations.items()):
        if location in known - in_use - memory.uncounted and at <= settled:
            del memory.locations[location]
            context.drop_problems(about=location)
            if location in memory.unusable:
                memory.unusable.remove(location)
                text = f"stopped listing {location} with old credentials, which no longer work"
                context.tell("location", text, level="warning")
    context.ports.journal.prune(now - config.sync.history)
