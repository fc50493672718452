"""What the EC2 and Compute Engine stand-ins share: machines, capacity and faults."""

import itertools
import threading
import time
from dataclasses import dataclass, field

from tests.standins.server import Server

_numbers = itertools.count()


def _next_on_loopback():
    number = next(_numbers)
    return f"127.{1 + number // 62500}.{number // 250 % 250}.{1 + number % 250}", ""


@dataclass
class Machine:
    id: str  # what the backend calls the instance
    type: str
    zone: str
    capacity: str
    tags: dict
    address: str
    created_at: float
    state: str = "running"  # running, ending, stopped or gone
    ended_by: str = ""  # api, hand, reclaim or guest
    ended_at: float | None = None
    ipv6: str = ""  # only where its network has IPv6
    boot_script: str = ""  # user data or startup-script
    user_data: bytes = b""  # on EC2, before any unpacking
    console: str = ""
    spot_notice: bool = False
    impaired: bool = False
    maintenance_at: float | None = None
    protected: bool = False
    details: dict = field(default_factory=dict)  # the cloud's own


@dataclass(frozen=True)
class Call:
    at: float
    action: str  # the cloud's name for it
    kind: str  # launch, list, terminate or other
    by_id: bool = False  # it lists only the instances that it names


class StandIn:
    """A stateful cloud. Tests set the attributes under "faults" at any time.

    It listens on `address`. `next_addresses` returns the IPv4 and the IPv6 address of a new machine.
    """

    cloud: str
    zones: tuple
    types: tuple

    def __init__(self, address="127.0.0.1", next_addresses=_next_on_loopback):
        self._address, self._next_addresses = address, next_addresses
        self.lock = threading.RLock()
        self.machines = {}
        self.groups = {}  # placement groups or policies, by name
        self.secrets = {}
        self.calls = []
        self.errors = []  # requests that broke the cloud's contract, and the stand-in's own crashes
        self.on_boot = self.on_halt = lambda machine: None
        # Seconds.
        self.launch_latency = self.call_latency = self.ending_time = 0.0
        # Faults.
        self.quota = None  # the most live machines
        self.denied = set()  # kinds or actions that lack permission
        self.lost_replies = 0  # this many launches take effect, and then the connection drops
        self.listing_lag = 0.0  # a machine younger than this is not listed
        self.address_lag = 0.0  # a machine younger than this shows no address
        self.empty_listings = False
        self.hanging = False  # API calls get no answer
        self._stock = []
        self._closed = threading.Event()
        self._api = self._serve(self._answer_api)
        self._guest = self._serve(self.handle_guest)
        self.url = f"http://{address}:{self._api.server_port}"
        self.guest_url = f"http://{address}:{self._guest.server_port}"

    # Each cloud provides these.

    def source(self, **settings):
        """A source for the config, on a pre-built template that this stand-in has."""
        raise NotImplementedError

    def environment(self):
        """Dummy credentials for the SDK."""
        raise NotImplementedError

    def handle_api(self, request, body):
        """Returns (status, headers, bytes), or None to drop the connection. Calls `record` first."""
        raise NotImplementedError

    def handle_metadata(self, machine, path, request):
        """The same for a machine's metadata server. `path` has its query, and no leading slash."""
        raise NotImplementedError

    def handle_secret(self, path, request, body):
        """The same for a machine's call to the secret store. None if the request is not for the store."""
        raise NotImplementedError

    def handle_guest(self, request, body):
        """Both of those, for machines that share an address: the path starts with /MACHINE_ID/."""
        id, _, path = request.path.lstrip("/").partition("/")
        if reply := self.handle_secret(path, request, body):
            return reply
        machine = self.machines.get(id)
        return self.handle_metadata(machine, path, request) if machine else (404, {}, b"")

    # For the clouds.

    def record(self, action, kind, by_id=False):
        self.calls.append(Call(time.time(), action, kind, by_id))
        time.sleep(self.launch_latency if kind == "launch" else self.call_latency)

    def room(self, type, zone, capacity, planned=()):
        """How many more machines this pool can give, after the `planned` triples of type, zone and count."""
        asked = {"type": type, "zone": zone, "capacity": capacity}
        rooms = [
            count
            - sum(all(getattr(m, k) == v for k, v in pool.items()) for m in self.live())
            - sum(n for t, z, n in planned if pool.get("type", t) == t and pool.get("zone", z) == z)
            for pool, count in self._stock
            if pool.items() <= asked.items()
        ]
        return max(0, min(rooms, default=10**9))

    def create(self, id, type, zone, capacity, tags, **fields):
        address, ipv6 = self._next_addresses()
        machine = Machine(id, type, zone, capacity, dict(tags), address, time.time(), ipv6=ipv6, **fields)
        with self.lock:
            self.machines[id] = machine
        self.on_boot(machine)
        return machine

    # For tests.

    def metadata_url(self, machine):
        return f"{self.guest_url}/{machine.id}"

    def live(self):
        """Every machine that still exists."""
        with self.lock:
            return [machine for machine in self.machines.values() if machine.state != "gone"]

    def count(self, kind):
        return sum(call.kind == kind for call in self.calls)

    def set_stock(self, count, **pool):
        """Cap the live machines that match any of type=, zone= and capacity=. None lifts the cap."""
        self._stock = [entry for entry in self._stock if entry[0] != pool]
        if count is not None:
            self._stock.append((pool, count))

    def end(self, id, by="hand", state="gone"):
        """Terminate a machine, or with state="stopped" stop it."""
        with self.lock:
            machine = self.machines[id]
            if machine.state == "gone":
                return
            machine.state, machine.ended_by = "ending", machine.ended_by or by

        def finish():
            self.on_halt(machine)
            with self.lock:
                if machine.state != "gone":
                    machine.state, machine.ended_at = state, time.time()

        if self.ending_time:
            timer = threading.Timer(self.ending_time, finish)
            timer.daemon = True
            timer.start()
        else:
            finish()

    def go_offline(self):
        """Refuse API connections. Machines run on."""
        self._api.stop()

    def go_online(self):
        self._api = self._serve(self._answer_api, self._api.server_port)

    def close(self):
        self._closed.set()
        self._api.stop()
        self._guest.stop()

    def _answer_api(self, request, body):
        if self.hanging:
            while self.hanging and not self._closed.wait(0.05):
                pass
            return None
        return self.handle_api(request, body)

    def _serve(self, answer, port=0):
        return Server(self._address, port, answer, self.errors)
