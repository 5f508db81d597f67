"""Pieces of HTML. Each function escapes the text that it is given, so users' names never become markup."""

import base64
import io
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, NewType

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Html = NewType("Html", str)

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2329; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; padding-bottom: .2rem; border-bottom: 1px solid #d5dadf; }
p { max-width: 48rem; }
pre { background: #f4f6f8; padding: .7rem; white-space: pre-wrap; overflow-wrap: anywhere; }
img { max-width: 100%; }
table { border-collapse: collapse; margin: .8rem 0; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; text-align: right; vertical-align: top; border-bottom: 1px solid #e3e7ea; }
th { text-align: left; font-weight: normal; }
thead th { text-align: right; font-weight: 600; border-bottom: 1px solid #7a848d; }
.warning { background: #fdf0e7; border-left: 4px solid #d55e00; padding: .6rem .9rem; }
@media print { img, table { break-inside: avoid; } h2, h3 { break-after: avoid; } }
"""
_FORMATS = {"r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "p_value": "{:.3f}", "mcse": "{:.3f}"}


def join(*pieces: Html) -> Html:
    return Html("\n".join(pieces))


def heading(text: str, level: int = 2) -> Html:
    return Html(f"<h{level}>{escape(text)}</h{level}>")


def paragraphs(texts: Iterable[str], *, warning: bool = False) -> Html:
    # The first two classes keep Jupyter from reading a $ as the start of a formula.
    classes = "tex2jax_ignore mathjax_ignore" + " warning" * warning
    return Html("\n".join(f'<p class="{classes}">{escape(text)}</p>' for text in texts))


def lines(texts: Iterable[str]) -> Html:
    return Html(f"<pre>{escape('\n'.join(texts))}</pre>")


def readable(frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text, to the digits that they deserve."""

    def text(column: pd.Series) -> pd.Series:
        if column.dtype.kind != "f":
            return column
        layout = _FORMATS.get(str(column.name))
        return column.map(lambda x: "" if pd.isna(x) else layout.format(x) if layout else _number(x))

    return frame.apply(text)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 or value.is_integer() and abs(value) < 100 else f"{value:#.3g}"


def table(frame: pd.DataFrame) -> Html:
    """A named index is shown, as the first columns."""
    shown = readable(frame.reset_index() if frame.index.names[0] else frame)
    sides = ["left" if pd.api.types.is_string_dtype(frame.reset_index()[name]) else "right" for name in shown]

    def row(tag: str, values: Iterable[object]) -> str:
        cells = zip(sides, values, strict=True)
        return f"<tr>{''.join(f'<{tag} style="text-align:{side}">{escape(str(v))}</{tag}>' for side, v in cells)}</tr>"

    body = "\n".join(row("td", values) for values in shown.itertuples(index=False))
    opening = '<div style="overflow-x:auto"><table class="tex2jax_ignore mathjax_ignore">'
    return Html(f"{opening}<thead>{row('th', shown.columns)}</thead><tbody>{body}</tbody></table></div>")


def picture(figure: "Figure", description: str) -> Html:
    """The figure is closed."""
    import matplotlib.pyplot as plt

    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
    return Html(f'<div><img alt="{escape(description)}" src="{source}"></div>')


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
