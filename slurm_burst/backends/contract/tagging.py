"""The tests for a cloud whose instances can be tagged after their launch."""

from dataclasses import replace

from slurm_burst.backends.contract.driver import OTHER_OWNER, OURS, Contract, Driver, eventually
from slurm_burst.backends.contract.standin import StandIn
from slurm_burst.backends.interface import TaggingBackend
from slurm_burst.backends.tags import USAGE_TAGS, USER_TAG, UsageTags
from slurm_burst.backends.types import Instance, Refusal

_BUSY = UsageTags("cpu-1", job="7", account="physics", user="ada")


def _tag(driver: Driver, *wanted: tuple[Instance, UsageTags]) -> dict[str, Refusal]:
    assert isinstance(driver.backend, TaggingBackend)
    return driver.backend.tag(wanted)


def _usage(standin: StandIn, instance: Instance) -> UsageTags:
    """As the cloud has it. A tag that is absent is as good as a blank one."""
    return UsageTags(*(standin.machines[instance.id].tags.get(key, "") for key in USAGE_TAGS))


class TagContract(Contract):
    """The tests of a TaggingBackend."""

    def test_usage_tags_are_set_and_cleared_and_the_others_stay(
        self, driver: Driver, standin: StandIn
    ) -> None:
        first, second = driver.launch(2).instances
        before = dict(standin.machines[first.id].tags)
        assert _tag(driver) == {}
        assert _tag(driver, (first, _BUSY), (second, UsageTags("cpu-2"))) == {}
        assert (_usage(standin, first), _usage(standin, second)) == (_BUSY, UsageTags("cpu-2"))
        driver.backend = driver.connect()
        for _ in range(2):
            assert _tag(driver, (first, UsageTags("cpu-1"))) == {}
            assert _usage(standin, first) == UsageTags("cpu-1")
        assert before.items() <= standin.machines[first.id].tags.items()

    def test_any_name_can_be_a_tag_and_no_two_become_one(self, driver: Driver, standin: StandIn) -> None:
        [instance] = driver.launch(1).instances
        names = ["a_b", "A_b", "a.b", "a b", "a\x01b", "a<b", "aéb", "=1+1", "aws:b", "x" * 300, "x" * 301]
        values = set()
        for name in names:
            assert _tag(driver, (instance, replace(_BUSY, user=name))) == {}
            values.add(standin.machines[instance.id].tags[USER_TAG])
        assert len(values - {""}) == len(names)
        assert [each.owner for each in driver.backend.list_instances().instances] == [OURS.owner]

    def test_only_our_own_are_tagged_and_one_refusal_spares_no_other(
        self, driver: Driver, standin: StandIn
    ) -> None:
        [foreign] = driver.connect(OTHER_OWNER).launch(driver.request(1)).instances
        gone, ours = driver.launch(2).instances
        standin.end(gone.id)
        eventually(lambda: gone.id not in driver.live_ids())
        before = dict(standin.machines[foreign.id].tags)
        # The daemon's copy of an instance may be older than a change of its tags.
        refusals = _tag(driver, (replace(foreign, owner=OURS.owner), _BUSY), (gone, _BUSY), (ours, _BUSY))
        assert refusals.keys() - {gone.id} == {foreign.id}
        assert standin.machines[foreign.id].tags == before
        assert _usage(standin, ours) == _BUSY
