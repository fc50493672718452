"""When a failed look-up of prices is a problem for `status`."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from slurm_burst.backends.types import CloudError
from slurm_burst.config.model import Budget
from slurm_burst.core.capacity.record import PricedOfferings
from slurm_burst.core.state import State
from slurm_burst.daemon.pollers import CloudPoller


@pytest.mark.parametrize(
    ("settings", "queue_budget", "is_a_problem"),
    [
        ({}, Budget(), False),
        ({}, Budget(per_month=5), True),
        ({"budget": Budget(per_month=5)}, Budget(), True),
        ({"accounts": {}}, Budget(), True),
        ({"price_table": "missing.csv"}, Budget(), True),
    ],
)
def test_an_unreachable_billing_api_matters_only_where_prices_are_needed(
    gce, cloud, tmp_path, settings, queue_budget, is_a_problem
):
    def call(location, work, done):
        with pytest.raises(CloudError) as raised:
            work(gce.backend)
        done(raised.value.refusal)

    cloud.catalog_is_down = True
    source, state = gce.source(pricing_endpoint_url=cloud.url, price_per_hour=None), State()
    offerings = tuple(gce.backend.offerings(source))
    state.capacity.offerings[source.key] = PricedOfferings(offerings, (None,) * len(offerings), priced=False)
    context = MagicMock(state=state, now=0, call=call)
    config = context.config
    config.configure_mock(**{"budget": Budget(), "accounts": None, "currency": "USD"} | settings)
    config.price_table = tmp_path / settings["price_table"] if "price_table" in settings else None
    config.sources, config.queues = {source.key: source}, {source.queue: SimpleNamespace(budget=queue_budget)}
    CloudPoller(context)._poll_prices(source)
    (_, reason, _) = context.problems.report.call_args.args
    assert bool(reason) == is_a_problem
