"""The kernels' CPU time on PBC and toenail: ``python kernels.py [exp] [log]``.

A function that is named is taken from the C library, in place of the one written out in `bayesjm/kernels/special.py`.
"""

import math
import os
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial

os.environ["NUMBA_CACHE_DIR"] = os.devnull  # no cache: it would not notice that a function was replaced

import numpy as np
from cases import BILIRUBIN, DEATH, GLMMS

import bayesjm as bj
from bayesjm.inference.sampling.density import WhitenedPosterior
from bayesjm.kernels import special


def use_c_library(name: str) -> None:
    written_out = getattr(special, name)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("bayesjm.kernels.") and getattr(module, name, None) is written_out:
            setattr(module, name, getattr(math, name))


def microseconds(work: Callable[[], object], calls: int) -> float:
    return 1e6 * min(timeit.repeat(work, timer=time.process_time, number=calls, repeat=200)) / calls


if __name__ == "__main__":
    for name in sys.argv[1:]:
        use_c_library(name)
    formula, family = GLMMS["toenail"]
    models = {
        "pbc": bj.joint(BILIRUBIN, DEATH, *bj.datasets.pbc(), time="year"),
        "toenail": bj.glmm(formula, bj.datasets.toenail(), family),
    }
    for name, model in models.items():
        problem = model._problem
        target = WhitenedPosterior(problem)
        density, _ = target.bind()
        gradient = microseconds(partial(density, np.random.default_rng(0).normal(size=target.size)), 50)
        quadrature = microseconds(partial(problem.marginal, problem.start), 1)
        print(f"{name}: {gradient:.1f} µs a gradient, {quadrature:.0f} µs for every subject's quadrature")
