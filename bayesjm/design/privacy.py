"""Whether a specification, which holds its factors' levels, would name subjects."""

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.design.spec import Spec


def identifying_columns(spec: Spec, cohort: Cohort) -> list[str]:
    """Factors whose every level belongs to one subject, such as an eye's number or the id."""
    frame, found = cohort.frame(), []
    for name, levels in spec.levels:
        codes = frame[name].cat.codes.to_numpy()
        pairs = np.unique(np.column_stack([codes, cohort.subject])[codes >= 0], axis=0)
        if name == spec.group or len(pairs) <= len(levels):
            found.append(name)
    return found
