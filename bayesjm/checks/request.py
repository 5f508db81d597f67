"""The statistics that a user asks the check of the random effects for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from numbers import Integral, Real

import numpy as np

from bayesjm.checks.interface import Checkable, EmpiricalBayes
from bayesjm.checks.ranks import ALTERNATIVES
from bayesjm.checks.statistics import OF_EFFECTS
from bayesjm.checks.statistics.effects import Custom, EffectOptions, Function, OfEffect

type Request = str | Function | Sequence[str | Function] | Mapping[str, str | Function]

KINDS = {kind.name: kind for kind in OF_EFFECTS}
DEFAULT = tuple(kind.name for kind in OF_EFFECTS if kind.default)


def read_options(model: Checkable, observed: EmpiricalBayes, tail_multiple: float, groups: int) -> EffectOptions:
    if not (isinstance(tail_multiple, Real) and 0 < tail_multiple < np.inf):
        raise ValueError(f"tail_multiple must be a positive number of SDs, not {tail_multiple!r}.")
    measured = min(len(np.unique(observed.subject[seen])) for seen in ~np.isnan(observed.residual.T))
    if not (isinstance(groups, Integral) and 2 <= groups <= measured):
        raise ValueError(f"groups must be a whole number from 2 to the {measured} measured subjects, not {groups!r}.")
    return EffectOptions(model.effects, observed.sd, len(model.ids), model.normal, tail_multiple, groups)


def read_statistics(
    request: Request | None, alternative: str | Mapping[str, str], options: EffectOptions
) -> list[OfEffect]:
    """Each statistic of each effect."""
    request = DEFAULT if request is None else [request] if isinstance(request, str) or callable(request) else request
    pairs = request.items() if isinstance(request, Mapping) else [(getattr(s, "__name__", s), s) for s in request]
    chosen: list[OfEffect] = []
    for name, given in pairs:
        name = name if isinstance(name, str) else "function"
        if not callable(given) and (name != given or name not in KINDS):
            raise ValueError(f"There is no statistic {given!r}. Choose from {', '.join(KINDS)}, or pass a function.")
        if name in [each.name for each in chosen] or callable(given) and (name in KINDS or name.startswith("_")):
            raise ValueError(f"The name {name!r} is taken. Name your functions in a dict: statistics={{'mine': f}}.")
        make: Callable[..., OfEffect] = partial(Custom, name, given) if callable(given) else KINDS[name]
        effects = list(combinations(range(len(options.labels)), KINDS.get(name, Custom).arity))
        if not effects:
            raise ValueError(f"The statistic {name!r} needs two random effects, and the model has one.")
        chosen += [make(options, *each) for each in effects]
    if not chosen:
        raise ValueError(f"statistics is empty. Choose from {', '.join(KINDS)}.")
    _set_sides([each for each in chosen if not each.curve], alternative)
    return chosen


def _set_sides(statistics: list[OfEffect], alternative: str | Mapping[str, str]) -> None:
    names = list(dict.fromkeys(each.name for each in statistics))
    given = dict(alternative) if isinstance(alternative, Mapping) else dict.fromkeys(names, alternative)
    for name in given.keys() - set(names):
        raise ValueError(f"alternative names {name!r}, which is not among this check's statistics with sides, {names}.")
    for side in given.values() if isinstance(alternative, Mapping) else [alternative]:
        if side not in ALTERNATIVES:
            raise ValueError(f"alternative must be 'two-sided', 'greater' or 'less', not {side!r}.")
    for each in statistics:
        each.alternative = given.get(each.name, each.alternative)
