"""Writing an .npy file a block at a time."""

import contextlib
import errno
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np


def check_disk_space(path: Path, n_bytes: int, what: str) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"path must name a file, but {str(path)!r} is a folder or a device.")
    free = shutil.disk_usage(path.resolve().parent).free
    if n_bytes > free:
        raise OSError(
            errno.ENOSPC,
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, "
            f"but the disk of {path} has {free / 2**30:,.1f} GiB free.",
        )


@contextlib.contextmanager
def npy_file(path: Path, shape: tuple[int, int], dtype: np.dtype) -> Iterator[BinaryIO]:
    """Open for the rows. Writing in place would crash whoever has the old file mapped."""
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
