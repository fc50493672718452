"""An instance for the node script: a root directory, shims for all that could change this host, and a
metadata server and secret store on loopback."""

import base64
import json
import os
import re
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from slurm_burst.backends.local.machine import on_disk
from slurm_burst.backends.local.tree import ProcessTree
from slurm_burst.backends.registry import node_script
from slurm_burst.demo.private_slurm import PATH
from slurm_burst.node.settings import NodeSetup

ROLE = Credentials("ASIADUMMY", "dummy/secret+key", "dummy/session+token==")
ACCESS_TOKEN = "ya29.dummy"
SHIMS = {
    **dict.fromkeys(("hostname", "hostnamectl", "poweroff", "service", "systemctl", "chown"), ""),
    **dict.fromkeys(("mount", "mdadm", "mkfs.ext4", "iptables", "ip6tables", "lsblk"), ""),
    **dict.fromkeys(("ss", "nvidia-smi", "nvidia-modprobe"), ""),
    **{"mountpoint": "exit 32", "blkid": "exit 2", "nft": "exit 1"},
}


def until(condition, explain=lambda: ""):
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)
    return result


class Guest:
    def __init__(self, root, id, cloud, slurm):
        self.root, self.id, self.cloud = root, id, cloud
        self.is_spot = False
        self.spot_notice = False
        self.secrets = {}  # by name: a reply's fields on AWS, bytes on Compute Engine
        self.patience = 60
        self.trees = []
        for directory in (
            "bin",
            "dev/disk/by-id",
            "etc/munge",
            "etc/systemd/system",
            "sys/class/tty/console",
        ):
            (root / directory).mkdir(parents=True)
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (root / "sys/class/tty/console/active").write_text("ttyS0\n")
        for name, body in SHIMS.items():
            self.shim(name, body)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self._server.handle_error = lambda *_: None  # the power is cut in mid-request
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "PATH": f"{root}/bin:{PATH}",
            "SLURM_CONF": str(slurm.conf if slurm else root / "slurm.conf"),
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url,
            "GCE_METADATA_HOST": self.url.removeprefix("http://"),
        }
        if cloud == "local":
            self.environment["SLURM_BURST_INSTANCE_ID"] = id
        if slurm:
            for name in ("scontrol", "sinfo", "squeue", "strigger"):
                self.spy(name)
            # Slurm ignores a host that booted before it asked for the node. -b pretends a boot, once.
            self.spy("slurmd", f'mkdir {root}/run/slurm-burst-node/booted 2>/dev/null && set -- "$@" -b')
        else:
            self.shim("scontrol", f'cat "{root}/nodes"')
            self.shim("sinfo", "echo 'idle+cloud|none'")
            self.shim("strigger")
            self.shim("slurmd", "exec sleep 600")
            self.shim("squeue")
            (root / "nodes").write_text(
                f"NodeName=n_1\n   NodeAddr=a NodeHostName={id}\n   State=IDLE+CLOUD\n"
            )

    def shim(self, name, body="", version='[ "$1" = -V ] && echo slurm 22.05.8 && exit'):
        path = self.root / "bin" / name
        path.write_text(f'#!/bin/sh\n{version}\nprintf "%s\\n" "{name} $*" >>"{self.root}/calls"\n{body}\n')
        path.chmod(0o755)

    def spy(self, name, first=""):
        real = f'exec {shutil.which(name, path=PATH)} "$@"'
        self.shim(name, f"{first}\n{real}", version=f'[ "$1" = -V ] && {real}')

    def add_systemd(self):
        (self.root / "run/systemd/system").mkdir(parents=True)
        self.unit = self.root / "etc/systemd/system/slurm-burst-node.service"
        start = f"$(sed -n 's/^ExecStart=//p' {self.unit}) >>{self.root}/output 2>&1 &"
        self.shim(
            "systemctl",
            f"case $* in *start*slurm-burst-node) {start} ;; "
            f"is-system-running) cat {self.root}/system ;; esac",
        )

    def boot(self, launcher=("sh",), **settings):
        for key in settings.keys() & {"munge_key", "slurm_key"}:
            settings[key] = {**settings[key], "aws_endpoint_url": self.url, "gcp_endpoint_url": self.url}
        script = node_script(self.cloud, NodeSetup(**settings))
        script = script.replace("\npatience=60\n", f"\npatience={self.patience}\n")
        (self.root / "user-data").write_text(on_disk(script, self.root))
        self.run(*launcher, str(self.root / "user-data"))
        return self

    def run(self, *command):
        self.trees.append(ProcessTree(command, self.environment, self.root / "output"))
        assert self.trees[-1].wait(60) == 0, self.explain()

    def cut_power(self):
        while self.trees:
            self.trees.pop().kill()
        shutil.rmtree(self.root / "run/slurm-burst-node", ignore_errors=True)

    def close(self):
        self.cut_power()
        self._server.shutdown()
        self._server.server_close()

    def read(self, path):
        return (self.root / path).read_text(errors="replace") if (self.root / path).exists() else ""

    def has_registered(self):
        return (self.root / "run/slurm-burst-node/registered").exists()

    def pid(self, name):
        return int(self.read(f"run/slurm-burst-node/{name}.pid") or 0)

    def calls(self, start=""):
        return [line for line in self.read("calls").splitlines() if line.startswith(start)]

    def slurmd_starts(self):
        """The arguments that every Slurm release gets."""
        usual = r" (--instance-id|--instance-type|-d) \S+"
        return [re.sub(usual, "", call) for call in self.calls("slurmd")]

    def until(self, condition):
        return until(condition, self.explain)

    def failure(self):
        """What the daemon would read from the console."""
        mark = "\nslurm-burst: FAILED: "
        return self.until(lambda: self.read("dev/console").partition(mark)[2].partition("\n")[0])

    def stop(self):
        os.kill(self.pid("agent"), 15)
        self.until(lambda: not self.pid("agent"))

    def explain(self):
        logs = [f"var/lib/slurm-burst-node/{name}.log" for name in ("agent", "slurmd")]
        return "\n".join(f"--- {path}\n{self.read(path)[-2000:]}" for path in ("output", "calls", *logs))

    def _handler(self):
        answer = {"aws": self._answer_aws, "gcp": self._answer_gcp}.get(self.cloud)

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                status, reply = answer(self, urlsplit(self.path).path, body)
                self.send_response(status)
                self.end_headers()
                self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply, indent=2)).encode())

            do_GET = do_PUT = do_POST = respond

            def log_message(self, *arguments):
                pass

        return Handler

    def _answer_aws(self, request, path, body):
        if (request.command, path) == ("PUT", "/latest/api/token"):
            return (200, "imds") if request.headers["X-aws-ec2-metadata-token-ttl-seconds"] else (400, "")
        if request.headers["X-Amz-Target"] == "secretsmanager.GetSecretValue":
            secret = self.secrets.get(json.loads(body)["SecretId"])
            if not secret or not self._signed(request, body):
                return 400, {"__type": "AccessDeniedException", "Message": "not authorized"}
            return 200, {"Name": "key", **secret, "VersionStages": ["AWSCURRENT"]}
        if request.headers["X-aws-ec2-metadata-token"] != "imds":
            return 401, ""
        role = {"AccessKeyId": ROLE.access_key, "SecretAccessKey": ROLE.secret_key, "Token": ROLE.token}
        value = {
            "instance-id": self.id,
            "instance-type": "c5.large",
            "instance-life-cycle": "spot" if self.is_spot else "on-demand",
            "local-ipv4": "10.0.0.7",
            "placement/region": "us-east-1",
            "iam/security-credentials/": "node",
            "iam/security-credentials/node": json.dumps(role, indent=2, separators=(",", " : ")),
            "spot/instance-action": self.spot_notice and {"action": "terminate"},
        }.get(path.removeprefix("/latest/meta-data/"))
        return (200, value) if value else (404, "")

    def _signed(self, request, body):
        """By botocore's reckoning."""
        fields = dict(
            part.split("=") for part in request.headers["Authorization"].replace(",", " ").split()[1:]
        )
        self.signed_region = fields["Credential"].split("/")[2]
        headers = {name: request.headers[name] for name in fields["SignedHeaders"].split(";")}
        copy = AWSRequest("POST", self.url + request.path, headers, body)
        copy.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = SigV4Auth(ROLE, "secretsmanager", self.signed_region)
        signature = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
        # AWS wants every x-amz header signed.
        unsigned = {name.lower() for name in request.headers if name.lower().startswith("x-amz")} - set(
            headers
        )
        return (
            not unsigned
            and signature == fields["Signature"]
            and request.headers["X-Amz-Security-Token"] == ROLE.token
        )

    def _answer_gcp(self, request, path, body):
        if path.endswith(":access"):
            secret = self.secrets.get(path.removeprefix("/v1/").removesuffix(":access"))
            if not secret or request.headers["Authorization"] != f"Bearer {ACCESS_TOKEN}":
                return 403, {"error": {"code": 403, "message": "Permission denied"}}
            return 200, {"payload": {"data": base64.b64encode(secret).decode(), "dataCrc32c": "1"}}
        if request.headers["Metadata-Flavor"] != "Google":
            return 403, ""
        if "wait_for_change=true" in request.path and not self.spot_notice:
            deadline = time.monotonic() + 5
            while not self.spot_notice and time.monotonic() < deadline:
                time.sleep(0.05)
        value = {
            "name": self.id,
            "machine-type": "projects/1/machineTypes/n2-standard-2",
            "network-interfaces/0/ip": "10.0.0.7",
            "preempted": "TRUE" if self.spot_notice else "FALSE",
            "scheduling/preemptible": "TRUE" if self.is_spot else "FALSE",
            "service-accounts/default/token": {"access_token": ACCESS_TOKEN, "expires_in": 3599},
        }.get(path.removeprefix("/computeMetadata/v1/instance/"))
        return (200, value) if value else (404, "")
