"""Compiled kernels on disk. A cache that is damaged or cannot be written costs time and nothing else."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if named := os.environ.get("FUSEDNLL_CACHE_DIR"):
        return Path(named)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fusednll")


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `key` holds everything that this depends on."""
    path = folder() / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        content = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == hashlib.sha256(content).digest():
            return content
    content = build()
    with contextlib.suppress(OSError):
        _write_whole(path, hashlib.sha256(content).digest() + content)
    return content


def _write_whole(path: Path, content: bytes) -> None:
    """Ranks start together, so a file appears complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as aside:
        draft = Path(aside, path.name)
        draft.write_bytes(content)
        draft.replace(path)
