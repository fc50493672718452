"""Reads one region's hourly rates from the Cloud Billing Catalog API.

The catalogue has over 30,000 SKUs and no filter, and only a SKU's description says what it is for.
"""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from slurm_burst.backends.gce.api import Api, Json
from slurm_burst.backends.types import Cause, CloudError

# By capacity and product, such as ("spot", "n2 core"): the price of one, or of one GiB, for an hour.
Rates = dict[tuple[str, str], float]

PUBLIC_ENDPOINT = "https://cloudbilling.googleapis.com"
_COMPUTE_ENGINE = "services/6F81-5844-456A"
_FIELDS = (
    "nextPageToken,skus(description,serviceRegions,category/usageType,"
    "pricingInfo/pricingExpression(usageUnit,tieredRates/unitPrice))"
)
_PAGE_SIZE = 1000
_LONGEST_READ = 180
# The daemon asks for each source once an hour, and again a minute after a failure.
_KEEP_RATES = 3000
_KEEP_FAILURE = 30
# What turns a unit's price into that of a GiB-hour. Google's price list counts 730 hours to a month.
_UNITS = {"h": 1, "GiBy.h": 1, "GBy.h": 2**30 / 10**9, "GiBy.mo": 1 / 730}
# A few regions have two SKUs for one product, such as "in Japan" and "in Tokyo", that are rounded apart.
_SAME_PRICE = 1.01
_SPOT = re.compile(r"^spot preemptible | attached to spot preemptible vms")
# Where it runs, and a word that comes and goes between regions.
_FILLER = re.compile(r"( running)? in .*| instance\b")


class Catalog:
    """The rates of one region. All its sources share one download."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._answers: dict[tuple[str, str], tuple[float, Rates | CloudError]] = {}

    def rates(self, endpoint: str, currency: str) -> Rates:
        with self._lock:
            until, answer = self._answers.get((endpoint, currency), (-1.0, {}))
            if time.monotonic() > until:
                try:
                    answer, keep = self._read(endpoint, currency), _KEEP_RATES
                except CloudError as error:
                    answer, keep = error, _KEEP_FAILURE
                self._answers[endpoint, currency] = (time.monotonic() + keep, answer)
        if isinstance(answer, CloudError):
            raise answer
        return answer

    def _read(self, endpoint: str, currency: str) -> Rates:
        found: dict[tuple[str, str], list[float]] = defaultdict(list)
        try:
            for sku in self._skus(endpoint, currency):
                if self._api.region in sku.get("serviceRegions", ()) and (price := _hourly(sku, currency)):
                    found[_product(sku["description"])].append(price)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise CloudError(Cause.UNREACHABLE, f"unreadable reply from {endpoint}: {error!r}") from error
        return {key: max(each) for key, each in found.items() if max(each) <= min(each) * _SAME_PRICE}

    def _skus(self, endpoint: str, currency: str) -> Iterator[Json]:
        """One page at a time, so that the whole is never in memory."""
        url = f"{endpoint.rstrip('/')}/v1/{_COMPUTE_ENGINE}/skus"
        query = {"currencyCode": currency, "pageSize": _PAGE_SIZE, "fields": _FIELDS, "prettyPrint": "false"}
        deadline = time.monotonic() + _LONGEST_READ
        while time.monotonic() < deadline:
            page = self._api.request("GET", url, params=query)
            yield from page.pop("skus", ())
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]
        raise CloudError(Cause.UNREACHABLE, f"Timeout: {endpoint} took over {_LONGEST_READ} s")


def _product(description: str) -> tuple[str, str]:
    """The capacity and the product. Some spot SKUs have the usage type OnDemand, so the words decide."""
    words, is_spot = _SPOT.subn("", description.lower())
    return "spot" if is_spot else "on-demand", _FILLER.sub("", words)


def _hourly(sku: Json, currency: str) -> float | None:
    """None unless it is one flat price, without a commitment, in that currency and in a unit that we know."""
    if sku["category"]["usageType"] not in ("OnDemand", "Preemptible") or not sku.get("pricingInfo"):
        return None
    expression = sku["pricingInfo"][-1]["pricingExpression"]
    tiers = [tier.get("unitPrice", {}) for tier in expression.get("tieredRates", ())]
    if len(tiers) != 1 or tiers[0].get("currencyCode") != currency or expression["usageUnit"] not in _UNITS:
        return None
    return (int(tiers[0].get("units", 0)) + int(tiers[0].get("nanos", 0)) / 1e9) * _UNITS[
        expression["usageUnit"]
    ]
