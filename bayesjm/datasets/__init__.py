"""Four published data sets. Each call returns a fresh table."""

from importlib import resources

import numpy as np
import pandas as pd

__all__ = ["epilepsy", "epilepsy_periods", "pbc", "sleepstudy", "toenail"]


def epilepsy() -> pd.DataFrame:
    """Seizure counts of 59 patients in a trial of progabide, one row for each of four two-week periods.

    Returns
    -------
    DataFrame
        ``id``; ``trt``; ``age`` in years; ``base``, the count in the 8 weeks before treatment; ``visit``, 1 to 4;
        ``seizures``; ``log_base``, log(base / 4); ``age_c``, age less its mean; ``visit_c``, visit - 2.5.

    References
    ----------
    Leppik et al. (1987); Thall and Vail (1990). From R's MASS, with the two counts and five ages in which the copy
    of Fitzmaurice, Laird and Ware (2011) differs set to theirs.
    """
    long = pd.wide_to_long(_read("epilepsy"), "y", i="id", j="visit").sort_index().reset_index()
    long = long.rename(columns={"y": "seizures"})[["id", "trt", "age", "base", "visit", "seizures"]]
    return long.assign(
        log_base=np.log(long["base"] / 4), age_c=long["age"] - long["age"].mean(), visit_c=long["visit"] - 2.5
    )


def epilepsy_periods() -> pd.DataFrame:
    """The trial of :func:`epilepsy`, with the 8 weeks before treatment as a period of their own.

    Returns
    -------
    DataFrame
        ``id``; ``trt``; ``age``; ``period``, 0 before treatment and then 1 to 4; ``count`` of seizures; ``post``,
        1 on treatment; ``weeks``, the period's length.
    """
    wide = _read("epilepsy").rename(columns={"base": "y0"})
    long = pd.wide_to_long(wide, "y", i="id", j="period").sort_index().reset_index()
    long = long.rename(columns={"y": "count"})[["id", "trt", "age", "period", "count"]]
    return long.assign(post=(long["period"] > 0).astype(int), weeks=np.where(long["period"] > 0, 2, 8))


def toenail() -> pd.DataFrame:
    """Onychomycosis in 294 patients on itraconazole or terbinafine, at up to seven visits.

    Returns
    -------
    DataFrame
        ``id``; ``treatment``; ``visit``; ``month``; ``severe``, 1 for moderate or severe separation of the nail.

    References
    ----------
    De Backer et al. (1998). From R's HSAUR3.
    """
    return _read("toenail")


def sleepstudy() -> pd.DataFrame:
    """Reaction times of 18 subjects over ten days of a sleep restriction study.

    Returns
    -------
    DataFrame
        ``id``; ``days``; ``reaction``, in milliseconds.

    References
    ----------
    Belenky et al. (2003). From R's lme4.
    """
    return _read("sleepstudy")


def pbc() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Mayo Clinic trial of penicillamine in 312 patients with primary biliary cholangitis.

    Returns
    -------
    visits : DataFrame
        ``id``; ``year`` since enrolment; ``bili``, ``albumin``, ``protime``, ``platelet`` and ``chol``; and the 0/1
        signs ``ascites``, ``hepato`` and ``spiders``. Some values are missing.
    subjects : DataFrame
        ``id``; ``years`` of follow-up; ``status`` at its end (alive, dead or transplant); ``death``, 0/1; ``drug``,
        with placebo as the reference level; ``age`` at enrolment; ``sex``.

    References
    ----------
    Murtaugh et al. (1994). From ``pbcseq`` in R's survival.
    """
    subjects = _read("pbc_subjects").astype({"drug": pd.CategoricalDtype(["placebo", "penicillamine"])})
    return _read("pbc_visits"), subjects


def _read(name: str) -> pd.DataFrame:
    with (resources.files(__name__) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
