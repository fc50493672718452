"""A fault that a review found in the batched reads."""

from slurm_burst.backends.gce import usage_labels
from slurm_burst.backends.tags import UsageTags


def test_an_operation_that_has_expired_blocks_no_later_change(gce, cloud, monkeypatch):
    monkeypatch.setattr(usage_labels, "_PAUSES", (0,))
    (instance,) = gce.launch().instances
    cloud.held_label_changes = []
    assert gce.backend.tag([(instance, UsageTags("cpu-1"))])
    [finish], cloud.held_label_changes = cloud.held_label_changes, None
    finish()
    cloud._operations.clear()
    assert gce.backend.tag([(instance, UsageTags("cpu-1", "7", "physics", "ada"))]) == {}
