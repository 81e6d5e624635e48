"""An on-disk cache of machine code that is never stale, mixed up or required.

Numba's own cache watches only a function's file, and processes race on its index. Here each
signature has its own file, valid only for the exact sources that it was compiled from.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
import uuid
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
from numba.core import caching, config, serialize, sigutils
from numba.core.compiler import CompileResult

_PACKAGE = Path(__file__).parent.parent
_DIGEST_BYTES = hashlib.sha256().digest_size


def _source_stamp() -> bytes:
    """A hash of every module that kernels are built from, be it a .py or a .pyc file."""
    sources = sorted(
        path
        for folder in ("_engine", "_kernels")
        for path in (_PACKAGE / folder).rglob("*.py*")
        if path.suffix in (".py", ".pyc") and path.parent.name != "__pycache__"
    )
    settings = (numba.__version__, llvmlite.__version__, int(config.OPT))
    return hashlib.sha256(
        repr(settings).encode() + b"".join(map(Path.read_bytes, sources))
    ).digest()


# Taken on import: after an upgrade under a running process, the files are not what it compiles.
_SOURCE_STAMP = _source_stamp()


@functools.cache
def _file_stamp(path: str) -> bytes:
    """A hash of the file. If it cannot be read, as in an archive, one that never matches again."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).digest()
    except OSError:
        return uuid.uuid4().bytes


class KernelCache(caching.NullCache):
    """Takes the place of a dispatcher's cache. `function` gives the folder and the name."""

    def __init__(self, function: Any) -> None:
        self._function = function
        # Not the code's own file name: in a .pyc file, that is wherever the source once was.
        self._path = function.__globals__.get("__file__", "")
        self._stamp = _SOURCE_STAMP + _file_stamp(self._path)

    def _seal(self, payload: bytes) -> bytes:
        """A checksum that fails both for a damaged file and for changed sources."""
        return hashlib.sha256(self._stamp + payload).digest()

    @functools.cached_property
    def cache_path(self) -> str | None:
        """Numba's choice of a writable folder. Without one, every process compiles for itself."""
        stand_in = FunctionType((lambda: None).__code__.replace(co_filename=self._path), {})
        try:
            return caching.CompileResultCacheImpl(stand_in).locator.get_cache_path()
        except RuntimeError:
            return None

    def _preferred_folder(self) -> str:
        """Even if it is read-only, as in a container image, it may hold code."""
        kind = caching.UserProvidedCacheLocator if config.CACHE_DIR else caching.InTreeCacheLocator
        return kind(self._function, self._path).get_cache_path()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        types = tuple(map(str, sigutils.normalize_signature(signature)[0]))
        variant = self._function.__module__, types, codegen.magic_tuple(), config.BOUNDSCHECK
        digest = hashlib.sha256(repr(variant).encode()).hexdigest()[:24]
        return f"{self._function.__name__}.{sys.implementation.cache_tag}.{digest}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in filter(None, (self._preferred_folder(), self.cache_path)):
            try:
                stored = Path(folder, self._file_name(signature, context.codegen())).read_bytes()
            except OSError:
                continue
            seal, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if seal == self._seal(payload):
                context.refresh()
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if self.cache_path is None or result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        path = Path(self.cache_path, self._file_name(signature, result.codegen))
        draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        with contextlib.suppress(OSError):  # a full disk must not fail the caller's fit
            try:
                draft.write_bytes(self._seal(payload) + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
