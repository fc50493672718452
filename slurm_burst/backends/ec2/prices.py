"""Linux prices per hour: spot from EC2's history, on-demand from the Price List API."""

import json
from collections.abc import Sequence
from datetime import datetime, timezone

from slurm_burst.backends.ec2.api import Api
from slurm_burst.backends.ec2.settings import Ec2Source
from slurm_burst.backends.interface import FoundPrices
from slurm_burst.backends.types import Offering, no_price


def look_up(api: Api, source: Ec2Source, offerings: Sequence[Offering], currency: str) -> FoundPrices:
    own_currency = "CNY" if source.region.startswith("cn-") else "USD"
    known, reason = {}, "EC2 lists no price for it"
    if source.windowed:
        reason = "a capacity block is paid up front"
    elif currency != own_currency:
        reason = f"EC2 gives prices only in {own_currency} here, and `currency` is {currency}"
    elif source.capacity == "spot":
        known = _spot(api, offerings) if offerings else {}
    elif source.may_call(source.pricing_endpoint_url):
        known = _on_demand(api, source, offerings, currency)
    else:
        reason = "`endpoint_url` is set without `pricing_endpoint_url`"
    return {offering: known.get(offering, no_price(reason)) for offering in offerings}


def _spot(api: Api, offerings: Sequence[Offering]) -> dict[Offering, float]:
    history = api.items(
        "describe_spot_price_history",
        "SpotPriceHistory",
        InstanceTypes=sorted({offering.type for offering in offerings}),
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(timezone.utc),
    )
    latest = {
        (entry["InstanceType"], entry["AvailabilityZone"]): float(entry["SpotPrice"])
        for entry in sorted(history, key=lambda entry: entry["Timestamp"])
    }
    return {o: latest[o.type, o.zone] for o in offerings if (o.type, o.zone) in latest}


def _on_demand(
    ec2: Api, source: Ec2Source, offerings: Sequence[Offering], currency: str
) -> dict[Offering, float]:
    # Few regions serve the price list, and each serves all of it.
    api = ec2.beside("pricing", "us-east-1", source.pricing_endpoint_url)
    by_type = {type: _list_price(api, source.region, type, currency) for type in {o.type for o in offerings}}
    return {offering: price for offering in offerings if (price := by_type[offering.type])}


def _list_price(api: Api, region: str, type: str, currency: str) -> float | None:
    attributes = {
        "regionCode": region,
        "instanceType": type,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
    }
    query = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in attributes.items()]
    # A type that is also sold in capacity blocks has a second product, priced at zero.
    return max(
        (
            float(dimension["pricePerUnit"].get(currency, 0))
            for product in api.items("get_products", "PriceList", ServiceCode="AmazonEC2", Filters=query)
            for term in json.loads(product)["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        ),
        default=None,
    )
