"""The HTML of ``coldpac report``. Whatever comes from the user's file is escaped."""

import base64
import math
import shlex
from io import BytesIO
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from coldpac_utils import __version__
from coldpac_utils.own_table.intervals import COVERAGE
from coldpac_utils.own_table.table_findings import DELTA, Findings
from coldpac_utils.own_table.user_table import UserTable
from coldpac_utils.plots import report as plots


def _number(value: float, *, up: bool = False) -> str:
    """Three significant digits, without an exponent. A bound is rounded `up`.

    >>> _number(123456.0), _number(0.012341, up=True), _number(0.0)
    ('123,000', '0.0124', '0')
    """
    if not value:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    rounded = math.ceil(value * 10**places) / 10**places if up else round(value, places)
    return f"{rounded:,.{max(places, 0)}f}"


def _with_options(text: str) -> Markup:
    """Keep each option on one line, since a browser would break it after its hyphens."""
    words = [
        Markup("<code>{}</code>").format(w) if w.startswith("--") else w for w in text.split(" ")
    ]
    return Markup(" ").join(words)


def _embedded(figure: Figure) -> str:
    image = BytesIO()
    figure.savefig(image, format="png", dpi=200)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def _unit(table: UserTable) -> str:
    """What the guarantee counts."""
    columns = table.subjects.columns
    return f"“{columns[-1]}”" if columns else "row"


def assumptions(table: UserTable) -> list[str]:
    found = [
        f"Each {_unit(table)}, old or new, is an independent draw from one source.",
        "Every column is known before the target is.",
        "This report was not picked as the best of several.",
    ]
    if table.left_out:
        found.append(f"New rows are unlike the {table.left_out:,} that were left out.")
    return found


def page(table: UserTable, findings: Findings, file_name: str, seed: int) -> str:
    classes = table.target.kind == "class"

    def in_units(error: float, *, up: bool = False) -> str:
        return f"{_number(100 * error, up=up)}%" if classes else _number(error, up=up)

    def comparison(metric: str, over: str) -> str:
        gain, noise = findings.gain(metric, over)
        if abs(gain) <= max(noise, 1e-4 * abs(findings.losses[metric][over].mean())):
            return "no clear difference"
        factor, unit = (1, " nats") if metric == "nll" else (100, " points") if classes else (1, "")
        size = f"{_number(factor * abs(gain))} ± {_number(factor * noise)}{unit}"
        return f"{'better' if gain > 0 else 'worse'} by {size}"

    names = {
        "posterior": "This predictor",
        "map": "The best-fit network",
        "boosting": "Gradient boosting",
        "trivial": "The commonest class" if classes else "The mean",
    }
    percent = 100 if classes else 1
    means = {name: percent * findings.losses["error"][key].mean() for key, name in names.items()}
    bound = findings.guarantee and percent * findings.guarantee
    validation = findings.sweeps.query("split == 'validation'")
    templates = Environment(autoescape=True, undefined=StrictUndefined)
    templates.filters["count_of"] = lambda rows: f"{len(rows):,}"
    templates.filters["shell"] = shlex.quote
    templates.filters["with_options"] = _with_options
    templates.filters["plain"] = lambda value: f"{value:,.10g}"
    source = Path(__file__).with_name("template.html").read_text(encoding="utf-8")
    return templates.from_string(source).render(
        table=table,
        findings=findings,
        target=table.target.name,
        classes=classes,
        near=validation.lam[validation.nll <= validation.nll.min() + 0.01],
        unit=_unit(table),
        assumptions=assumptions(table),
        confidence=f"{1 - DELTA:.0%}",
        aim=f"{COVERAGE:.0%}",
        names=names,
        error_figure=_embedded(
            plots.errors(means, bound, "error rate, %" if classes else "average error")
        ),
        lam_figure=_embedded(plots.choice_of_lam(findings.sweeps, findings.lam)),
        in_units=in_units,
        comparison=comparison,
        file_name=file_name,
        seed=seed,
        version=__version__,
    )
