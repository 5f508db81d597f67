"""The draws of b_i in a .npy file.

They are written as to any file, and mapped into memory only to be read. Writing through a map would turn a full disk
into a crash, and machines that map one file overwrite each other's pages.
"""

import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bayesjm.files import require_room

_CHUNK = 2**22  # bytes to write at a time


@dataclass(frozen=True)
class Slot:
    """Where one chain writes its draws, one after another."""

    path: Path
    offset: int

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.path.open("r+b") as file:
            file.seek(self.offset)
            yield file


@contextmanager
def writing(path: Path, shape: tuple[int, ...], remote: bool) -> Iterator[list[Slot]]:
    """Yields a slot for each chain of a new (chain, draw, subject, effect) array. A failure leaves no file behind.

    Chains that may be on other machines get a file each, and these are joined at the end. All the room is taken
    first, so that a disk that fills up meanwhile does not cost the run.
    """
    if path.exists():  # another fit may be reading it
        raise FileExistsError(f"effects_file must be a new file, and {path.name!r} exists. Choose another name.")
    chains, *chain_shape = shape
    chain_size = 8 * math.prod(chain_shape)
    needed = chains * chain_size * (2 if remote else 1)
    require_room(path.parent, needed, "effects_file", "Choose another disk, or keep fewer draws with thin_effects=.")
    with ExitStack() as on_failure, ExitStack() as at_end:
        with path.open("xb") as file:
            on_failure.callback(path.unlink)
            header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            slots = [Slot(path, file.tell() + chain * chain_size) for chain in range(chains)]
            _fill(file, chains * chain_size)
        parts = [path.with_name(f"{path.name}.chain{chain}") for chain in range(chains if remote else 0)]
        for part in parts:
            with part.open("xb") as file:
                at_end.callback(part.unlink)
                _fill(file, chain_size)
        yield [Slot(part, 0) for part in parts] or slots
        for part, slot in zip(parts, slots, strict=False):
            with part.open("rb") as source, slot.open() as target:
                shutil.copyfileobj(source, target, _CHUNK)
        on_failure.pop_all()


def _fill(file: BinaryIO, size: int) -> None:
    for start in range(0, size, _CHUNK):
        file.write(bytes(min(_CHUNK, size - start)))
