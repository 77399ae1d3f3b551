"""Finds the one way to read a column, or asks for the option that settles it."""

import numpy as np
import pandas as pd

from coldpac_utils.own_table import amounts, dates
from coldpac_utils.own_table.cells import MOSTLY, filled, folded, labels, option, quoted
from coldpac_utils.own_table.encoding import Column
from coldpac_utils.own_table.spelling import Spelling

FEW_VALUES = 10  # So few whole numbers make classes, and so few odd ones make categories.


def readings(
    table: pd.DataFrame, target: str, spelling: Spelling, kinds: dict[str, str], task: str | None
) -> list[Column]:
    """The target's reading, then the others'. The questions come together, to spare the user."""
    found, questions = [], []
    for name in [target, *table.columns.drop(target)]:
        given = table[name], spelling, kinds.get(name)
        try:
            found.append(_target_reading(*given, task) if name == target else _reading(*given))
        except ValueError as question:
            questions.append(str(question))
    if questions:
        raise ValueError(" ".join(questions[:5]) + " There are more." * (len(questions) > 5))
    return found


def _reading(column: pd.Series, spelling: Spelling, kind: str | None) -> Column:
    """A rule that is not yet fitted. `kind` is what the user or the file's own types declare."""
    name, own = str(column.name), column[filled(column)]
    if kind in ("category", "ignore") or own.empty or (not kind and type(own.iloc[0]) is bool):
        return Column(name, kind or "category", exact=kind == "category")
    unit, fits, rival = amounts.unit_of(own)
    dated = dates.could_be(own) if kind == "date" or unit or fits.mean() < MOSTLY else fits & False
    found = kind or ("date" if dated.any() and dated.sum() >= fits.sum() else "number")
    fits, rival = (dated, dated & False) if found == "date" else (fits, rival)
    if found == "date" and (kind or fits.mean() >= MOSTLY):
        order = dates.order_of(own, dates.ORDERS, spelling.orders)
        fits = np.isfinite(dates.days(own, order)) | dates.is_placeholder(own)
        rival = dated & ~fits
    if kind and not fits.any():
        raise ValueError(f"Column {name!r} holds no {kind}. Choose another --type for it.")
    if kind or (fits.mean() >= MOSTLY and not rival.any()):
        if found == "date":
            first_year = spelling.first_year or dates.first_year_of(own, order)
            return Column(name, "date", order=order, first_year=first_year)
        amounts.refuse_mixed_currencies(own)
        rule = Column(name, "number", unit=unit, exact=bool(kind))
        spelling.refuse_likely_code(column, rule.values(column, spelling))
        return rule
    values, timed = own[fits | rival].nunique(), found == "date" or unit == amounts.TIME
    if (timed or values > FEW_VALUES) and max((fits | rival).mean(), values / own.nunique()) > 0.5:
        raise ValueError(
            f"Column {name!r} has both {quoted(own, fits)} and "
            f"{quoted(own, rival if rival.any() else ~fits)}. Write them alike, or add "
            f"{option(name, found)} to read the first kind and take the other for missing, or "
            f"{option(name, 'category')}."
        )
    return Column(name, "category")


def _target_reading(
    column: pd.Series, spelling: Spelling, kind: str | None, task: str | None
) -> Column:
    """A "number", or a "class" whose labels stay as the user wrote them."""
    name, own = str(column.name), column[filled(column)]
    if kind in ("date", "ignore") or (kind, task) == ("category", "regression"):
        raise ValueError(f"The target {name!r} cannot be of type {kind} here. Drop that --type.")
    plain = own.size and (amounts.units(own) == "").all()
    if kind or plain or task == "regression" or (not task and own.nunique() > FEW_VALUES):
        if (rule := _reading(column, spelling, kind)).kind == "number":
            values = np.unique(rule.values(own, spelling))
            few = plain and len(values) <= FEW_VALUES and (values == values.round()).all()
            if task == "classification" or (few and not (task or kind)):
                return Column(name, "class", numeric=True, unit=rule.unit)
            return rule
        if task == "regression":
            raise ValueError(f"Column {name!r} holds text, so it needs --task classification.")
    texts = labels(column, keep_na=True).drop_duplicates()
    if kind != "category" and (later := (keys := texts.map(folded)).duplicated().to_numpy()).any():
        first = (keys == keys[later].iloc[0]).to_numpy()
        raise ValueError(
            f"The classes {quoted(texts, first)} and {quoted(texts, later)} differ only in case. "
            f"If they are one, spell them alike. If they are two, add {option(name, 'category')}."
        )
    return Column(name, "class", exact=True)
