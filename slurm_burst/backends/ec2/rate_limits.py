"""The default sizes and refill rates of EC2's token buckets."""

from slurm_burst.backends.rate_limiter import RateLimiter


def reads_only(action: str) -> bool:
    return action.startswith(("describe_", "get_", "list_"))


def for_requests(action: str) -> RateLimiter:
    """A limiter for the calls of one action, since EC2 keeps a bucket for each."""
    if action == "terminate_instances":
        return RateLimiter(size=100, per_second=5)
    return RateLimiter(size=100, per_second=20) if reads_only(action) else RateLimiter(size=50, per_second=5)


def for_terminated_instances() -> RateLimiter:
    """A limiter that counts the instances in calls to terminate, and not the calls."""
    return RateLimiter(size=1000, per_second=20)


def for_tagged_instances() -> RateLimiter:
    """A limiter for half of the bucket of CreateTags, which the account's other tools draw on too."""
    return RateLimiter(size=50, per_second=5)
