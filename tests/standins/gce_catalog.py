"""The Cloud Billing Catalog API's list of SKUs, as its discovery document (cloudbilling.v1) describes it.

The descriptions have the forms that Google uses, as the SKU mapping of Cyclenerd's
google-cloud-pricing-cost-calculator lists them. The prices are made up.
"""

from tests.standins.gce_protocol import Malformed, masked, parse_mask

PATH = "/v1/services/6F81-5844-456A/skus"
AMERICAS = ("us-central1", "us-east1", "us-west1")
_PARAMETERS = {"currencyCode", "startTime", "endTime", "pageSize", "pageToken", "fields", "prettyPrint"}
_PER_DOLLAR = {"USD": 1, "EUR": 0.9, "JPY": 150}


def sku(description, dollars, unit="h", regions=AMERICAS, usage=None):
    """`dollars` may be a list, with the price of each tier."""
    usage = usage or ("Preemptible" if "Preemptible" in description else "OnDemand")
    tiers = dollars if isinstance(dollars, list) else [dollars]
    return {"description": description, "tiers": tiers, "unit": unit, "regions": regions, "usage": usage}


def cores_and_memory(stem, core, gib, place="Americas", **fields):
    return [
        sku(f"{stem} Core running in {place}", core, **fields),
        sku(f"{stem} Ram running in {place}", gib, "GiBy.h", **fields),
    ]


def usual_skus():
    return [
        # None of these is the price of a plain instance in us-central1.
        *cores_and_memory("N2 Instance", 9, 9, "Frankfurt", regions=["europe-west3"]),
        *cores_and_memory("N2 Sole Tenancy Instance", 9, 9),
        *cores_and_memory("Memory Optimized Upgrade Premium for Memory-optimized Instance", 9, 9),
        sku("Commitment v1: N2 Cpu in Americas for 1 Year", 9, usage="Commit1Yr"),
        sku("Commitment: Compute optimized Core running in Americas for 1 Year", 9, usage="Commit1Yr"),
        sku("Reserved Nvidia H100 80GB GPU in Americas in Calendar Mode", 9),
        sku("Nvidia L4 GPU attached to DWS Defined Duration VMs running in Americas", 9),
        sku("Network Internet Egress from Americas to Africa", [], "GiBy"),
        *cores_and_memory("Compute optimized", 0.034, 0.0045),
        *cores_and_memory("Spot Preemptible Compute optimized", 0.008, 0.001),
        *cores_and_memory("N1 Predefined Instance", 0.031, 0.004),
        *cores_and_memory("Spot Preemptible N1 Predefined Instance", 0.007, 0.001),
        *cores_and_memory("Custom Instance", 0.033, 0.0044),
        sku("Custom Extended Instance Ram running in Americas", 0.0095, "GiBy.h"),
        *cores_and_memory("N2 Instance", 0.03, 0.004),
        *cores_and_memory("Spot Preemptible N2 Instance", 0.01, 0.002),
        *cores_and_memory("N2 Custom Instance", 0.032, 0.005),
        *cores_and_memory("N2D AMD Custom Instance", 0.028, 0.003),
        sku("N2D AMD Custom Extended Ram running in Americas", 0.008, "GiBy.h"),
        *cores_and_memory("E2 Instance", 0.02, 0.003),
        *cores_and_memory("G2 Instance", 0.025, 0.003),
        *cores_and_memory("A3 Instance", 0.025, 0.002),
        sku("C4D Instance Core running in Americas", 0.03),
        sku("C4D Instance Ram running in Americas", 0.0035, "GBy.h"),
        sku("C4D Instance Local SSD running in Americas", 0.146, "GiBy.mo"),
        sku("Nvidia L4 GPU running in Americas", 0.56),
        sku("Nvidia H100 80GB GPU running in Americas", 9.8),
        sku("Nvidia Tesla T4 GPU running in Americas", 0.35),
        sku("Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Americas", 0.14),
        sku("SSD backed Local Storage", 0.073, "GiBy.mo"),
        sku("SSD backed Local Storage attached to Spot Preemptible VMs", 0.0365, "GiBy.mo", usage="OnDemand"),
    ]


def error(status, word, message):
    """In the form of Google's newer APIs, which has no list of `errors`."""
    return status, {"error": {"code": status, "message": message, "status": word}}


def list_skus(skus, query, most):
    """The status and the body of a reply. The last page has an empty token."""
    if unknown := query.keys() - _PARAMETERS:
        raise Malformed(f"services.skus.list: bad parameters {unknown}")
    if (currency := query.get("currencyCode", "USD")) not in _PER_DOLLAR:
        return error(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")
    start = int(query.get("pageToken") or 0)
    end = start + min(int(query.get("pageSize", 5000)), 5000, most)
    reply = {
        "skus": [_render(each, currency) for each in skus[start:end]],
        "nextPageToken": str(end) if end < len(skus) else "",
    }
    return 200, masked(reply, parse_mask(query["fields"])) if "fields" in query else reply


def _render(sku, currency):
    rates = []
    for index, dollars in enumerate(sku["tiers"]):
        units, nanos = divmod(round(dollars * _PER_DOLLAR[currency] * 10**9), 10**9)
        price = {"currencyCode": currency, "units": str(units), "nanos": nanos}
        rates.append({"startUsageAmount": 100 * index, "unitPrice": price})
    expression = {"usageUnit": sku["unit"], "displayQuantity": 1, "tieredRates": rates}
    return {
        "description": sku["description"],
        "category": {"serviceDisplayName": "Compute Engine", "usageType": sku["usage"]},
        "serviceRegions": list(sku["regions"]),
        "pricingInfo": [{"pricingExpression": expression, "currencyConversionRate": _PER_DOLLAR[currency]}],
        "serviceProviderName": "Google",
    }
