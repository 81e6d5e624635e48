"""An on-disk cache of machine code that is never stale, mixed up or required.

Numba's own cache watches only a function's file, and processes race on its index. Here each
signature has its own file, valid only for the exact sources that it was compiled from.
"""

import contextlib
import functools
import hashlib
import pickle
import uuid
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, config, serialize

_PACKAGE = Path(__file__).parent.parent
_DIGEST_BYTES = hashlib.sha256().digest_size


def _source_stamp() -> bytes:
    sources = sorted(
        path for folder in ("_engine", "_kernels") for path in (_PACKAGE / folder).rglob("*.py")
    )
    settings = (numba.__version__, llvmlite.__version__, int(config.OPT))
    return hashlib.sha256(
        repr(settings).encode() + b"".join(map(Path.read_bytes, sources))
    ).digest()


# Taken on import: after an upgrade under a running process, the files are not what it compiles.
_SOURCE_STAMP = _source_stamp()


@functools.cache
def _file_stamp(path: str) -> bytes:
    try:
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:
        return b""


class KernelCache(caching.NullCache):
    """Takes the place of a dispatcher's cache. `function` gives the folder and the name."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._stamp = _SOURCE_STAMP + _file_stamp(function.__code__.co_filename)

    def _seal(self, payload: bytes) -> bytes:
        """A checksum that fails both for a damaged file and for changed sources."""
        return hashlib.sha256(self._stamp + payload).digest()

    @functools.cached_property
    def _storage(self) -> Any:
        try:
            return caching.CompileResultCacheImpl(self._function)
        except RuntimeError:  # no writable folder: every process compiles for itself
            return None

    @property
    def cache_path(self) -> str | None:
        return self._storage and self._storage.locator.get_cache_path()

    def _path(self, signature: Any, codegen: Any) -> Path:
        variant = repr((tuple(map(str, signature)), codegen.magic_tuple(), config.BOUNDSCHECK))
        digest = hashlib.sha256(variant.encode()).hexdigest()[:24]
        return Path(str(self.cache_path), f"{self._storage.filename_base}.{digest}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self._storage is None:
            return None
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        seal, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if seal != self._seal(payload):
            return None
        context.refresh()
        return self._storage.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if self._storage is None or not self._storage.check_cachable(result):
            return
        payload = serialize.dumps(self._storage.reduce(result))
        path = self._path(signature, result.codegen)
        draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):  # a full disk must not fail the caller's fit
            try:
                draft.write_bytes(self._seal(payload) + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
