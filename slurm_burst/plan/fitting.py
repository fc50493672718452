"""Matches an instance to its source, also after that source has changed in the config."""

from slurm_burst.backends.source import Source
from slurm_burst.backends.types import Instance
from slurm_burst.config.model import Config
from slurm_burst.plan.memory import Memory, Tracked


def source_like(config: Config, memory: Memory, key: str) -> Source | None:
    """The source with this key, or else one that has the recipe that it had."""
    return config.sources.get(key) or next(iter(_with_its_recipe(config, memory, key)), None)


def address_kind(config: Config, memory: Memory, instance: Instance) -> str:
    """Which of the instance's addresses Slurm reaches it on."""
    source = source_like(config, memory, instance.source)
    return source.address if source else "private"


def fitting_source(config: Config, memory: Memory, tracked: Tracked) -> Source | None:
    """A source that could have launched this instance as it is, or of which that is not known yet."""
    if source := config.sources.get(tracked.instance.source):
        return source
    alike = _with_its_recipe(config, memory, tracked.instance.source)
    return next((source for source in alike if _may_fit(memory, tracked, source)), None)


def _with_its_recipe(config: Config, memory: Memory, key: str) -> list[Source]:
    return config.sources_by_recipe.get(memory.recipes.get(key, ""), [])


def _may_fit(memory: Memory, tracked: Tracked, source: Source) -> bool:
    instance, catalog = tracked.instance, memory.catalogs.get(source.key)
    if source.location != tracked.location:
        # Other credentials may be for the same account, which their first listing shows.
        return source.location not in memory.listed
    offered = not catalog or any(
        (o.type, o.zone) == (instance.type, instance.zone) for o in catalog.offerings
    )
    return offered and source.admits(instance)
