"""Random numbers of which each subject has its own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd


def subject_keys(ids: pd.Index) -> np.ndarray:
    """A number for each id, whatever its type and its place among the others."""
    return pd.util.hash_array(ids.astype(str).to_numpy(object))


class Streams:
    """Stands for a NumPy generator in draws whose first axis is the subjects.

    A subject's numbers depend on the seed and on its key alone. So they are independent of every other subject's, and
    the same whoever else is there. Each request is drawn `repeats` times ahead, which saves most of the calls.
    """

    def __init__(self, seed: int, keys: np.ndarray, repeats: int) -> None:
        self._generators = [np.random.default_rng([seed, key]) for key in keys.tolist()]
        self._repeats = repeats
        self._drawn: dict[tuple[object, ...], Iterator[np.ndarray]] = {}

    def standard_normal(self, size: tuple[int, ...]) -> np.ndarray:
        return self._next("standard_normal", size)

    def chisquare(self, df: float, size: tuple[int, ...]) -> np.ndarray:
        return self._next("chisquare", size, df)

    def random(self, size: int) -> np.ndarray:
        return self._next("random", (size,))

    def _next(self, method: str, size: tuple[int, ...], *parameters: float) -> np.ndarray:
        request = method, size, *parameters
        if (values := next(self._drawn.get(request, iter(())), None)) is not None:
            return values
        ahead = [getattr(own, method)(*parameters, size=(self._repeats, *size[1:])) for own in self._generators]
        self._drawn[request] = iter(np.stack(ahead, axis=1))
        return next(self._drawn[request])


type Random = np.random.Generator | Streams
