"""List prices per hour, as sums of the catalogue's rates for cores, memory, GPUs and local SSDs."""

from collections.abc import Sequence
from dataclasses import replace

from slurm_burst.backends.gce import templates
from slurm_burst.backends.gce.api import Api
from slurm_burst.backends.gce.billed_parts import NoPrice, Part, billed_parts
from slurm_burst.backends.gce.catalog import PUBLIC_ENDPOINT, Catalog, Rates
from slurm_burst.backends.gce.region_facts import RegionFacts
from slurm_burst.backends.gce.settings import GceSource
from slurm_burst.backends.interface import FoundPrices
from slurm_burst.backends.types import CloudError, Offering, no_price


class PriceFinder:
    """The prices of one cluster's sources in one region."""

    def __init__(self, api: Api, facts: RegionFacts, cluster: str) -> None:
        self._api, self._facts, self._cluster = api, facts, cluster
        self._catalog = Catalog(api)
        self._has_answered: set[tuple[str, str]] = set()  # by endpoint and currency

    def look_up(self, source: GceSource, offerings: Sequence[Offering], currency: str) -> FoundPrices:
        if source.capacity == "flex-start" or source.reservation_bound:
            return dict.fromkeys(offerings, no_price("only on-demand and spot prices are looked up"))
        if source.endpoint_url and not source.pricing_endpoint_url:
            return dict.fromkeys(offerings, no_price("`endpoint_url` is set without `pricing_endpoint_url`"))
        endpoint = source.pricing_endpoint_url or PUBLIC_ENDPOINT
        try:
            rates = self._catalog.rates(endpoint, currency)
        except CloudError as error:
            if (endpoint, currency) in self._has_answered:
                raise  # The caller then keeps the prices that it has.
            message = f"the Cloud Billing API (cloudbilling.googleapis.com) gives no prices: {error}"
            return dict.fromkeys(offerings, replace(error.refusal, message=message))
        self._has_answered.add((endpoint, currency))
        properties = templates.properties_of(self._api, self._cluster, source)
        machine_types = self._facts.available(source, sorted({offering.type for offering in offerings}))
        by_name = {name: machine_type for (name, _), machine_type in machine_types.items()}
        found: FoundPrices = {}
        for offering in offerings:
            try:
                if offering.type not in by_name:
                    raise NoPrice("Compute Engine no longer offers the type")
                parts = billed_parts(by_name[offering.type], properties)
                found[offering] = round(sum(_cost(part, offering.capacity, rates) for part in parts), 9)
            except NoPrice as reason:
                found[offering] = no_price(str(reason))
        return found


def _cost(part: Part, capacity: str, rates: Rates) -> float:
    for product in part.products:
        if rate := rates.get((capacity, product)):
            return part.amount * rate
    raise NoPrice(
        f"Google's catalogue has no single {capacity} price for {part.products[-1]!r} in the region"
    )
