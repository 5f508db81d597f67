"""Pieces of HTML. Each function escapes the text that it is given, so users' names never become markup."""

import base64
import io
import math
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Literal, NewType

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Html = NewType("Html", str)

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2329; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; }
body { overflow-wrap: anywhere; print-color-adjust: exact; }
h1 { font-size: 1.7em; line-height: 1.2; margin-bottom: .3em; }
h2 { margin-top: 1.6em; padding-bottom: .2em; border-bottom: 1px solid #d5dadf; font-size: 1.35em; }
h3 { margin: 1.2em 0 .3em; font-size: 1.1em; }
p, ul { margin: .5em 0; }
li { margin: .3em 0; }
pre { background: #f4f6f8; padding: .7em; white-space: pre-wrap; font-size: .9em; }
figure { margin: 1.2em 0; }
img { max-width: 100%; }
table { border-collapse: collapse; margin: .8em 0; font-size: .92em; font-variant-numeric: tabular-nums; }
th, td { padding: .2em .7em; vertical-align: top; border-bottom: 1px solid #e3e7ea; }
th { font-weight: 600; overflow-wrap: normal; }
thead th { border-bottom: 1px solid #7a848d; vertical-align: bottom; }
tbody th { text-align: left; background: #f4f6f8; overflow-wrap: anywhere; }
td.number { white-space: nowrap; }
td.short { overflow-wrap: normal; }
.note, figcaption { color: #4a555e; font-size: .92em; }
.good, .warning, .stop { border-left: 5px solid; padding: .5em 1em; margin: 1em 0; }
.good { background: #e9f6f1; border-color: #009e73; }
.warning { background: #fdf3e1; border-color: #e69f00; }
.stop { background: #fce9e6; border-color: #c0271a; }
@page { size: A4; margin: 16mm; }
@media print {
  body { font-size: 10pt; max-width: none; margin: 0; padding: 0; }
  img { max-height: 220mm; }
  figure, tr, li, pre, .good, .warning, .stop { break-inside: avoid; }
  h2, h3, tr:has(th) { break-after: avoid; }
}
"""
# These classes keep Jupyter from reading a $ as the start of a formula.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
_SHORT_WORD = 16  # characters. A longer word may be broken, so that its table fits the page
_ESTIMATES = "mean", "median", "estimate", "lower", "upper"
_SMALLEST_ERROR = 1e-9  # as a share of the value. A smaller one is the rounding of a constant
_FORMATS = {"r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "p_value": "{:.3f}", "mcse": "{:.3f}"}


def join(*pieces: Html) -> Html:
    return Html("\n".join(pieces))


def heading(text: str, level: int = 2) -> Html:
    return Html(f"<h{level}>{escape(text)}</h{level}>")


def paragraphs(texts: Iterable[str], *, warning: bool = False) -> Html:
    classes = _NO_MATHS + " warning" * warning
    return Html("\n".join(f'<p class="{classes}">{escape(text)}</p>' for text in texts))


def note(text: str) -> Html:
    return Html(f'<p class="note">{escape(text)}</p>')


def sentence(opening: str, stressed: str = "", rest: str = "") -> Html:
    return Html(escape(opening) + f"<strong>{escape(stressed)}</strong>" * bool(stressed) + escape(rest))


def items(sentences: Iterable[Html]) -> Html:
    return Html(f"<ul>{''.join(f'<li>{each}</li>' for each in sentences)}</ul>")


def box(title: str, texts: Iterable[str], tone: Literal["good", "warning", "stop"]) -> Html:
    return Html(f'<div class="{tone}"><p>{sentence("", title)}</p>{paragraphs(texts)}</div>')


def lines(texts: Iterable[str]) -> Html:
    return Html(f"<pre>{escape('\n'.join(texts))}</pre>")


def readable(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text, to the digits that they deserve."""
    errors = frame["sd"] if "sd" in frame else frame.get("se", pd.Series(0.0, frame.index))

    def text(column: pd.Series) -> pd.Series:
        if column.dtype.kind != "f":
            return column
        if layout := _FORMATS.get(str(column.name)):
            texts = map(layout.format, column)
        else:
            texts = map(_estimate, column, errors) if column.name in _ESTIMATES else map(_number, column)
        return pd.Series(list(texts), column.index, object).mask(column.isna().to_numpy(), "")

    return frame.apply(text)


def _number(value: float) -> str:
    """To three digits, or to a whole number if that has more."""
    is_whole = 99.95 <= abs(value) < 1e9 or (value.is_integer() and abs(value) < 100)
    return f"{value:,.0f}" if is_whole else f"{value:#.3g}"


def _estimate(value: float, error: float) -> str:
    """With more digits if `_number` would not reach the first of its error's, as for 140.03 ± 0.04."""
    if not _SMALLEST_ERROR * abs(value) < error < abs(value) / 100:
        return _number(value)
    return f"{value:,.{max(-math.floor(math.log10(error)), 0)}f}"


def table(frame: pd.DataFrame) -> Html:
    """A named index is shown, as the first columns."""
    frame = frame.reset_index() if frame.index.names[0] else frame
    is_number = [not pd.api.types.is_string_dtype(column) for _, column in frame.items()]
    rows = [_row("td", values, is_number) for values in readable(frame).itertuples(index=False)]
    return _table(_row("th", frame.columns, is_number), rows)


def grouped_table(frame: pd.DataFrame) -> Html:
    """A table of text, whose first column gives the headings of its rows, and whose last two columns are numbers."""
    names = frame.columns[1:]
    is_number = [name in names[-2:] for name in names]
    rows = []
    for group, own in frame.groupby(frame.columns[0], sort=False):
        rows.append(f'<tr><th colspan="{len(names)}">{escape(str(group))}</th></tr>')
        rows += [_row("td", values, is_number) for values in own[names].itertuples(index=False)]
    return _table(_row("th", names, is_number), rows)


def _row(tag: str, values: Iterable[object], is_number: list[bool]) -> str:
    cells = []
    for text, number in zip(map(str, values), is_number, strict=True):
        kind = "number" if number else "short" if all(len(word) <= _SHORT_WORD for word in text.split()) else "long"
        content = escape(text).replace("_", "_<wbr>") if kind == "long" else escape(text)
        cells.append(f'<{tag} class="{kind}" style="text-align:{"right" if number else "left"}">{content}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def _table(head: str, rows: list[str]) -> Html:
    opening = f'<div style="overflow-x:auto"><table class="{_NO_MATHS}">'
    return Html(f"{opening}<thead>{head}</thead><tbody>{'\n'.join(rows)}</tbody></table></div>")


def picture(figure: "Figure", description: str, number: str | None = None) -> Html:
    """With a `number`, such as "Figure 1", the description is also the caption. The figure is closed."""
    import matplotlib.pyplot as plt

    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140)
    plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    image = f'<img alt="{escape(description)}" style="max-width:min(100%, {figure.get_figwidth():g}in)" src="{source}">'
    caption = f"<figcaption>{sentence('', f'{number}.', f' {description}')}</figcaption>" if number else ""
    return Html(f"<figure>{image}{caption}</figure>")


def page(title: str, body: Html) -> str:
    """A whole document, which may load nothing and run nothing."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body>\n{heading(title, 1)}\n{body}\n</body></html>\n"
    )
