"""The node script as EC2's user data, and back."""

import base64
import gzip

LIMIT = 16384

# cloud-init runs a boothook early in every boot, before the image's own slurmd can hold that up.
# To a shell, as when an admin pastes this into another script, the first line is a comment.
_BOOTHOOK = "#cloud-boothook\n"
_UNPACK = """#!/bin/sh
# slurm-burst's node script, compressed. It makes this instance a Slurm node, and returns at once.
base64 -d <<END_OF_NODE_SCRIPT | gzip -d | sh
{}END_OF_NODE_SCRIPT
"""


def self_extracting(script: str) -> str:
    """Plain text that can be the whole user data, or the end of a site's own script."""
    return _BOOTHOOK + _UNPACK.format(base64.encodebytes(_compress(script)).decode())


def pack(script: str) -> bytes:
    """A managed template's whole user data. cloud-init unpacks it."""
    return _compress(_BOOTHOOK + script)


def encode(script: str) -> str:
    return base64.b64encode(pack(script)).decode()


def decode(user_data: str) -> str:
    packed = base64.b64decode(user_data)
    plain = gzip.decompress(packed) if packed.startswith(b"\x1f\x8b") else packed
    return plain.decode(errors="replace").removeprefix(_BOOTHOOK)


def _compress(text: str) -> bytes:
    return gzip.compress(text.encode(), mtime=0)
