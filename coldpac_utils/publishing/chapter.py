"""Runs an experiment chapter's study with its parameters, and says where the results come from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from types import ModuleType
from typing import Any

from IPython.display import Markdown, display

from coldpac_utils.experiments.parameters import accepted, run_chosen, validate
from coldpac_utils.publishing.page import Page, run_command
from coldpac_utils.publishing.parameters import refuse_unknown_parameters
from coldpac_utils.runs import Results
from coldpac_utils.runs.progress import duration


@dataclass(frozen=True)
class Chapter(Page):
    """A page with a study's results.

    Attributes:
        results: What the parameters ask for. Figures and tables are made from these.
        stored: The book's own run. The text describes it, whatever the parameters.
        reductions: Lists the ways in which a run falls short of the full protocol.
    """

    results: Results
    stored: Results
    reductions: Callable[[Results], Sequence[str]]

    def or_stored(self, figure: str, has_its_data: bool) -> Results:
        """Return the results for a figure: the stored ones, if this run lacks what it needs.

        It glues ``<chapter>-<figure>_run``, with which the caption says which run that is.
        """
        results = self.results if has_its_data else self.stored
        self.remember(**{f"{figure}_run": self.label(results)})
        return results

    def label(self, results: Results) -> str:
        """Name a run for a caption, and warn if the figure's description is of another one."""
        warning = ", which this figure's description may not fit"
        if is_own(results, self.stored):
            return f"Your run{warning}"
        kind = "reduced" if self.reductions(results) else "stored"
        if len(results.entries) < len(self.stored.entries):
            return f"Part of the {kind} run{warning}"
        return f"{kind.capitalize()} run"


def run_chapter(
    study: ModuleType,
    parameters: Mapping[str, Any],
    reductions: Callable[[Results], Sequence[str]] = lambda results: (),
    titles: Mapping[str, str] | None = None,
) -> Chapter:
    """Read or compute a chapter's results, and show two sentences and a folded table about them.

    Call it in the cell after the one tagged ``parameters``. It also glues ``<chapter>-run``, the
    run's `Chapter.label`, for captions.

    Args:
        study: The study's package, such as ``experiments.regression``.
        parameters: The notebook's ``globals()``.
        reductions: Lists the ways in which a run falls short of the full protocol.
        titles: What to call each data set in the table.
    """
    name = study.STUDY.name
    refuse_unknown_parameters()
    chosen = validate(name, {each: parameters[each] for each in accepted(name)})
    results, stored = run_chosen(study.units, chosen), study.stored_results()
    chapter = Chapter(name.replace("_", "-"), results, stored, reductions)
    chapter.remember(run=chapter.label(results))
    note = run_note(results, stored, run_command(name, chosen), reductions(results), titles)
    display(Markdown(note))  # type: ignore[no-untyped-call]
    return chapter


def is_own(results: Results, stored: Results) -> bool:
    """Whether any of these results is not among those that the text describes."""
    described = {entry.unit for entry in stored.entries}
    return any(each.origin != "shipped" or each.unit not in described for each in results.entries)


def run_note(
    results: Results,
    stored: Results,
    command: str,
    reductions: Sequence[str] = (),
    titles: Mapping[str, str] | None = None,
) -> str:
    """Return Markdown with two sentences about a run, and its details in a folded table."""
    if is_own(results, stored):
        origin = "Your run: the figures and tables follow your parameters, but the text, with its "
        origin += "numbers and conclusions, describes the book's own run."
    else:
        part = "part of " * (len(results.entries) < len(stored.entries))
        origin = f"The figures and tables come from {part}the stored run that the text describes."
    caveats = {
        "is reduced from the full protocol": reductions,
        "uses data that differ from the published sets": results.notes,
        "had a training that diverged": results.divergence,
    }
    *first, last = [f"took {duration(results.seconds)}", *filter(caveats.get, caveats)]
    facts = f"{', '.join(first)} and {last}" if first else last
    rows = {"Reduced": "; ".join(reductions), **results.details(command, titles)}
    return (
        f'{origin} It {facts}.\n\n<details class="run-details"><summary>About this run</summary>'
        f"{facts_table(rows)}</details>"
    )


def facts_table(rows: Mapping[str, str]) -> str:
    """Return HTML with a row for each fact that is not empty."""
    cells = "".join(
        f'<tr><th scope="row">{escape(name)}</th><td>{escape(text)}</td></tr>'
        for name, text in rows.items()
        if text
    )
    return f'<table class="table"><tbody>{cells}</tbody></table>'
