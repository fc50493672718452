"""What `check` finds wrong with prices, and with the order in which Slurm would buy the resources."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from slurm_burst import prices
from slurm_burst.backends.interface import Backend, Finding, FoundPrices, Use, known_prices
from slurm_burst.backends.source import Source
from slurm_burst.backends.types import CloudError, Refusal
from slurm_burst.config.document import KeyPath
from slurm_burst.errors import BurstError
from slurm_burst.setup.config_file import ConfigFile, key_of
from slurm_burst.setup.findings import Level, at, error, warning
from slurm_burst.setup.shapes import Declared, ask_about_each
from slurm_burst.text import counted

# Below this ratio of prices, the admin may well prefer the dearer type for its speed.
_MUCH_DEARER = 2


def price_findings(
    file: ConfigFile, uses: Mapping[KeyPath, Use], declared: Sequence[Declared]
) -> Iterator[Finding]:
    config = file.config
    if path := config.price_table:
        try:
            prices.read_table(path)
        except (BurstError, OSError, KeyError, TypeError, ValueError) as failure:
            fix = "Give a CSV file with the columns cloud, region, type, capacity and price_per_hour."
            yield error(file.place("price_table"), f"Cannot read {path}: {failure}", fix)
            return

    def read(backend: Backend, source: Source) -> FoundPrices:
        offerings = backend.offerings(source)
        return prices.prices_or_reasons(backend, source, offerings, config.price_table, config.currency)

    # A price that is given needs no look, unless there is another resource to compare it with.
    wanted = {
        key: use.source
        for key, use in uses.items()
        if use.source.price_per_hour is None or len(config.queues[use.source.queue].resources) > 1
    }
    answers = ask_about_each(config.cluster, wanted.values(), read)
    lowest: dict[str, float] = {}  # by source
    for (key, source), found in zip(wanted.items(), answers, strict=True):
        if source.price_per_hour is None:
            yield from _unknown_prices(file.place(*key), config.limit_on(source.queue), found)
        if not isinstance(found, CloudError) and (known := known_prices(found)):
            lowest[source.key] = min(known.values())
    yield from _dearer_first(file, declared, lowest)


def _unknown_prices(place: object, limit: str, found: FoundPrices | CloudError) -> Iterator[Finding]:
    """Errors under a limit. Otherwise they are notes, since only reports of cost need the prices."""
    fix = "Set the source's `price_per_hour`, or list the prices in `price_table`."
    level: Level = "error" if limit else "note"
    if isinstance(found, CloudError):
        yield at(level, place, f"Cannot read the prices{limit and f' for the {limit}'}: {found}", fix)
        return
    types_by_reason: dict[str, set[str]] = defaultdict(set)
    for offering, answer in found.items():
        if isinstance(answer, Refusal):
            types_by_reason[answer.message].add(offering.type)
    start = f"A {limit} is set, but" if limit else "Costs will be unknown, as"
    for reason, types in types_by_reason.items():
        yield at(level, place, f"{start} {', '.join(sorted(types))} has no price: {reason}", fix)


def _dearer_first(
    file: ConfigFile, declared: Sequence[Declared], lowest: Mapping[str, float]
) -> Iterator[Finding]:
    """Default weights follow the config's order. An admin who has set one has chosen the order."""
    by_order = [each for each in declared if each.resource.weight is None]
    for position, first in enumerate(by_order):
        later = (each for each in by_order[position + 1 :] if each.resource.queue == first.resource.queue)
        if how := next(filter(None, (_how_much_dearer(first, each, lowest) for each in later)), ""):
            problem = f"Slurm prefers {first.resource.id}, which {how}, for a job that suits both."
            fix = "List the cheaper resource first, or give this one a `weight` to keep the order."
            yield warning(file.place(*key_of(first.resource)), problem, fix)


def _how_much_dearer(first: Declared, other: Declared, lowest: Mapping[str, float]) -> str:
    price, other_price = (lowest.get(each.resource.sources[0].key) for each in (first, other))
    if price is not None and other_price:
        ratio = price / other_price
        return f"costs {ratio:.0f} times as much as {other.resource.id}" if ratio >= _MUCH_DEARER else ""
    if first.gpus and first.gpus >= _MUCH_DEARER * other.gpus:
        return f"has {counted(first.gpus, 'GPU')} where {other.resource.id} has {other.gpus}"
    return ""
