import random
import time

import pytest

from bayesjm.errors import DataError, FormulaError
from bayesjm.formula.parse import parse_event, parse_marker


@pytest.mark.parametrize(
    ("terms", "blocks"),
    [
        ("(1 | id)", [("Intercept",)]),
        ("(year | id)", [("Intercept", "year")]),
        ("(0 + year | id)", [("year",)]),
        ("(year - 1 | id)", [("year",)]),
        ("(1 + year || id)", [("Intercept",), ("year",)]),
        ("(1 | id) + (0 + year | id)", [("Intercept",), ("year",)]),
        ("(ns(year, 2) || id)", [("Intercept",), ("ns(year, 2)[1]",), ("ns(year, 2)[2]",)]),
    ],
)
def test_bars(glmm, visits, terms, blocks):
    marker = glmm(f"log( bili ) ~ {terms} + year", visits)[0].markers[0]
    assert [design.columns for design in marker.random] == blocks
    assert (marker.name, marker.fixed.columns) == ("log( bili )", ("Intercept", "year"))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        *((power, r"I\(t\^2\)") for power in ("t^2", "t**2", "log(t)^2", "(t)^2", "(t:x)^2", "t*t", "t:t")),
        *((stateful, "change on new data") for stateful in ("I(t - t.mean())", "I(t / max(t))", "I(t - np.mean(t))")),
        *((sum_, r"I\(") for sum_ in ("t / 10", "2 * t", "t + 2", "t - x", "0.5:t", "(t + 1)^2")),
        ("lg(t)", "Did you mean 'log'"),
        ("open('file')", "not allowed"),
        ("I(t[0])", "not allowed"),
        ("I((t).real)", "Cannot read"),
        ("{t + 1}", "Cannot read"),
        (".", "Write out each term"),
        ("body weight", "backticks"),
        ("log('t')", "Backticks"),
        ("log(t, 2)", "wrong number"),
        ("log(t, base=2)", "no named arguments"),
        ("I(9**9**9)", "uses no column"),
        ("I(0 < t < 1)", "not allowed"),
        ("log(bs(t))", "stand alone"),
        ("bs(t, df=2)", "at least the degree"),
        ("ns(t, df=3, knots=1)", "not both"),
        ("poly(t, 1e9)", "whole number"),
        ("t:offset(x)", "term of its own"),
        ("t - offset(x)", "term of its own"),
        ("strata(x)", "the event's"),
        ("t | id", "own brackets"),
        ("(t | log(id))", "Cannot read"),
        ("(0 | id)", "no effects"),
        ("(t", "brackets"),
        ("t ~ x", "one ~"),
        ("y", "both sides"),
    ],
)
def test_refusals_say_what_to_write(terms, message):
    with pytest.raises(FormulaError, match=message):
        parse_marker(f"y ~ {terms}")


@pytest.mark.parametrize(
    "terms",
    [
        "t + " * 2000 + "t",
        "(" * 50 + "t" + ")" * 50,
        "I(" + "t+" * 500 + "t)",
        "*".join(f"x{i}" for i in range(40)),
        "(" + "+".join(f"x{i}" for i in range(40)) + ")^9",
        "+".join(f"x{i}" for i in range(400)),
        ":".join("abcdefgh"),
    ],
    ids=range(7),
)
def test_limits_are_quick(terms):
    start = time.process_time()
    with pytest.raises(FormulaError, match="limit"):
        parse_marker(f"y ~ {terms}")
    assert time.process_time() - start < 1


def test_a_huge_power_overflows_instead_of_hanging(glmm, visits):
    with pytest.raises(DataError, match="infinite"):
        glmm("bili ~ I(year + 9**9**9**9) + (1 | id)", visits)


def test_too_many_columns(glmm, visits):
    with pytest.raises(FormulaError, match="limit of 1,000"):
        glmm("bili ~ C(albumin) * C(protime) + (1 | id)", visits)


def test_arbitrary_text_gives_a_formula_or_a_formula_error():
    pieces = "y t x id Surv( log( I( bs( C( cbind( offset( strata( c( ( ( ) ) ) + + - * : / ^ | || ~ , = == 0 1 2 1e999"
    oddities = "'a' `b` ` ' [ ] ! & %in% df TRUE not lambda é ² \\ \0 \ud800 . 007"
    alphabet = [*pieces.split(), *oddities.split()]
    rng = random.Random(1)
    parsed = 0
    for _ in range(6000):
        start, parse = rng.choice([("", parse_marker), ("y ~ ", parse_marker), ("Surv(t, d) ~ ", parse_event)])
        text = start + rng.choice(["", " "]).join(rng.choices(alphabet, k=rng.randint(1, 7)))
        try:
            assert parse(text).text == text
            parsed += 1
        except FormulaError:
            continue
    assert parsed > 50


def test_mutated_formulas_give_a_model_or_a_named_error(glmm, visits):
    formula = "log( bili ) ~ ns( year , 2 ) * sex + I( albumin ^ 2 ) + offset( protime ) + ( 1 + year | id )"
    tokens = formula.split()
    spare = [*tokens, "C(", "scale(", "poly(", "bs(", "==", "'f'", "0", "-", ":", "||", "/", "TRUE", "!"]
    data, rng, built = visits.assign(sex=visits["id"].mod(2).map({0: "f", 1: "m"})), random.Random(2), 0
    for _ in range(400):
        mutant = list(tokens)
        mutant[rng.randrange(len(mutant))] = rng.choice(spare)
        try:
            built += len(glmm(" ".join(mutant), data)[0].markers)
        except (FormulaError, DataError):
            continue
    assert built > 10
