"""Our own account of EC2's token buckets, so that we wait briefly instead of being refused."""

import threading
import time

# Size, and refill per second. EC2 keeps a bucket for each action.
_MUTATING = (50, 5)
_READING = (100, 20)
_TERMINATING = (100, 5)


class Bucket:
    def __init__(self, size: int, per_second: float) -> None:
        self._size, self._per_second = size, per_second
        self._tokens, self._counted_at = float(size), time.monotonic()
        self._lock = threading.Lock()

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._size, self._tokens + (now - self._counted_at) * self._per_second)
        self._counted_at = now

    def wait_for_one(self, patience: float) -> bool:
        """Callers are served in order. False, at once, if the wait would be longer than `patience`."""
        with self._lock:
            self._refill()
            delay = (1 - self._tokens) / self._per_second
            if delay > patience:
                return False
            self._tokens -= 1
        time.sleep(max(0, delay))
        return True

    def take_up_to(self, count: int) -> int:
        with self._lock:
            self._refill()
            taken = min(count, int(self._tokens))
            self._tokens -= taken
            return taken


def reads_only(action: str) -> bool:
    return action.startswith(("describe_", "get_", "list_"))


def request_bucket(action: str) -> Bucket:
    if action == "terminate_instances":
        return Bucket(*_TERMINATING)
    return Bucket(*(_READING if reads_only(action) else _MUTATING))
