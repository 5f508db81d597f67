"""Which sampler a fit uses. The choice depends on the model and the data, and never on the seed."""

import numpy as np

from bayesjm.inference.sampling import blocked
from bayesjm.inference.sampling.density import WhitenedPosterior
from bayesjm.parallel import progress

SAMPLERS = "auto", "nuts", "blocked"
LARGE = 2000  # subjects. Below that NUTS is quick enough, and it adapts better to a posterior that is far from normal
MANY_EFFECTS = 12  # of a subject. Their algebra costs the cube of their number, and so makes a small study slow too
_TRIAL_SWEEPS = 50, 150  # as many as the warm-up, within these limits
_TRIAL_ACCEPT = 0.85
_USUAL_ACCEPTANCE = 0.7  # the least that will do, on average over the subjects
_WORST_ACCEPTANCE = 0.1  # and for any one of them
_LONGEST_TIME = 10.0  # of θ's autocorrelation, in sweeps. It is long if θ and z are far from independent


def choose_sampler(target: object, asked: str, tune: int, progressbar: bool) -> str:
    """Left to choose, it takes the blocked sampler for a large job, if a short trial shows that it mixes well."""
    if asked == "blocked" and isinstance(target, WhitenedPosterior) and not target.whitening.score.size:
        raise ValueError("sampler='blocked' moves the subjects' random effects, and this model has none. Use 'nuts'.")
    if asked != "auto":
        return asked
    if not isinstance(target, WhitenedPosterior):
        return "nuts"
    effects = len(target.problem.likelihood.layout.sd)
    if not effects or (len(target.problem.cohort) < LARGE and effects < MANY_EFFECTS):
        return "nuts"
    sweeps = int(np.clip(tune, *_TRIAL_SWEEPS))
    rng = np.random.default_rng(0)
    trial = blocked.Chain(target, rng.standard_normal(target.size), _TRIAL_ACCEPT, rng)
    with progress(sweeps, "Choosing the sampler", progressbar) as bar:
        for _ in trial.warm_up(sweeps):
            bar.update()
    acceptance = trial.accepted / sweeps
    subjects_move = acceptance.mean() >= _USUAL_ACCEPTANCE and acceptance.min() >= _WORST_ACCEPTANCE
    return "blocked" if subjects_move and trial.autocorrelation_time <= _LONGEST_TIME else "nuts"
