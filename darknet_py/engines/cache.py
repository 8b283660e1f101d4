"""Compiled code on disk: our kernels, and OpenVINO's models.

An entry is named `<key>-<hash of its bytes>` and appears by a rename. So processes need no lock, a
damaged entry is noticed, and a cache that cannot be written only costs time.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from ..errors import DarknetError, log
from ..files import cache_folder, digest_of, replacing

LIMIT_BYTES = 4_000_000_000
ABANDONED_SECONDS = 3600


def hash_of(*parts: bytes | memoryview) -> str:
    """A short name for these bytes."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


def find(key: str) -> Path | None:
    """The entry with this key, if there is one and it is whole."""
    with suppress(OSError, DarknetError):
        for entry in (cache_folder() / "compiled").glob(f"{key}-*"):
            if entry.name == f"{key}-{digest_of(entry).hex()[:32]}":
                with suppress(OSError):
                    entry.touch()  # marks it as recently used
                return entry
            entry.unlink()
    return None


def read(key: str) -> bytes | None:
    """The contents of the entry that `find` gives."""
    entry = find(key)
    with suppress(OSError):  # another process may remove it
        return entry.read_bytes() if entry else None
    return None


def store(key: str, contents: bytes | memoryview) -> Path | None:
    """The new entry, or None if the cache cannot be written."""
    entry = cache_folder() / "compiled" / f"{key}-{hash_of(contents)}"
    try:
        with replacing(entry) as draft:
            draft.write_bytes(contents)
    except DarknetError:
        log.warning("cannot write to %s, so the next run compiles again", entry.parent)
        log.warning("set DARKNET_PY_CACHE to a folder that you can write to")
        return None
    with suppress(OSError):
        _trim(entry.parent)
    return entry


def _trim(folder: Path) -> None:
    """Remove the least recently used entries past the limit, and drafts of killed processes."""
    total = 0
    entries = sorted(
        ((path.stat(), path) for path in folder.iterdir()), key=lambda e: -e[0].st_mtime
    )
    for number, (status, path) in enumerate(entries):
        total += status.st_size
        if path.name.startswith("."):
            if status.st_mtime < time.time() - ABANDONED_SECONDS:
                path.unlink()
        elif number and total > LIMIT_BYTES:
            path.unlink()
