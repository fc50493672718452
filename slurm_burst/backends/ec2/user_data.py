"""A script as EC2's user data, and back."""

import base64
import gzip

from slurm_burst.node.script import USER_DATA_LIMIT


def pack(script: str) -> bytes:
    """Compressed only where it has to be. cloud-init unpacks it."""
    plain = script.encode()
    return plain if len(plain) <= USER_DATA_LIMIT else gzip.compress(plain, mtime=0)


def encode(script: str) -> str:
    return base64.b64encode(pack(script)).decode()


def decode(user_data: str) -> str:
    packed = base64.b64decode(user_data)
    return (gzip.decompress(packed) if packed.startswith(b"\x1f\x8b") else packed).decode(errors="replace")
