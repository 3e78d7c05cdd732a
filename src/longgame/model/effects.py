"""What each item or category does, in units that a product manager reads."""

from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from longgame.core.errors import InputError
from longgame.model.fitted import Fitted
from longgame.ranking.format1 import FIT_AGAIN, Format1Scorer
from longgame.value.model import ValueModel

Z = 1.96
_IMPRESSIONS = 1000
_NAMES = {"return": "visits", "length": "events", "custom": "reward"}
_LISTED, _MOST_CATEGORIES = 10, 200


def value_model(fitted: Fitted) -> ValueModel:
    if isinstance(fitted.scorer, Format1Scorer):
        raise InputError(FIT_AGAIN.format("value model"))
    if fitted.scorer.value is None:
        if not fitted.settings["value_model"]:
            raise InputError("This model was fitted with value_model off. Fit it again with it on.")
        raise InputError(f"This model has no values. {fitted.report['summary']}")
    return fitted.scorer.value


def main_outcome(value: ValueModel) -> str:
    """Visits wherever the reward counts them, and otherwise its first part."""
    kinds = [kind for kind, weight in value.rule.reward.weights.items() if weight]
    kind = "return" if "return" in kinds else kinds[0]
    return _NAMES.get(kind, kind)


def effects(fitted: Fitted, by: str | None = None, outcome: str | None = None) -> pl.DataFrame:
    """See `Model.effects`."""
    value, catalogue = value_model(fitted), fitted.scorer.catalogue
    kinds = {_NAMES.get(kind, kind): kind for kind in value.rule.usual}
    outcome = main_outcome(value) if outcome is None else outcome
    if outcome not in kinds:
        raise InputError(f"The model has no outcome {outcome!r}. It has: {', '.join(kinds)}.")
    belief = value.posterior.belief(_IMPRESSIONS * value.rule.in_a_month(kinds[outcome]))
    names, shares = catalogue.ids, None
    events = fitted.histories.item_events(len(catalogue))
    if by is not None:
        tags = catalogue.tags(by)
        names, members = pl.Series(list(tags.names), dtype=pl.String), tags.items[:, :-1]
        shares = members @ sparse.diags_array(value.events + 1e-6)
        shares = sparse.csr_array(sparse.diags_array(1 / shares.sum(axis=1)) @ shares)
        events = members @ events
    mean, sd = (each.astype(np.float64) for each in value.effects(belief, shares))
    figures = {
        "effect": mean,
        "low": mean - Z * sd,
        "high": mean + Z * sd,
        "events": events.astype("i8"),
    }
    key = "item" if by is None else f"{by}_" if by in figures else by
    return pl.DataFrame({key: names, **figures}).sort("effect", key, descending=[True, False])


def effects_summary(fitted: Fitted) -> dict[str, Any]:
    """For the report: the clearest items each way, and every small set of categories."""

    def rows(table: pl.DataFrame) -> list[dict[str, Any]]:
        return table.rename({table.columns[0]: "name"}).to_dicts()

    catalogue, table = fitted.scorer.catalogue, effects(fitted).filter(pl.col("events") > 0)
    clearest = {
        "best": table.filter(pl.col("effect") > 0).sort(
            "low", descending=True, maintain_order=True
        ),
        "worst": table.filter(pl.col("effect") < 0).sort("high", maintain_order=True),
    }
    summary: dict[str, Any] = {
        way: [row | {"title": fitted.titles.get(row["name"])} for row in rows(some.head(_LISTED))]
        for way, some in clearest.items()
    }
    words = [name for name in fitted.encoder.item.words if name in catalogue.attributes.columns]
    few = [name for name in words if 1 < len(catalogue.tags(name).names) <= _MOST_CATEGORIES]
    return summary | {
        "unit": unit_of(main_outcome(value_model(fitted))),
        "categories": {
            name: rows(effects(fitted, name).filter(pl.col("events") > 0)) for name in few
        },
    }


def unit_of(outcome: str) -> str:
    return f"{outcome} in 30 days for each {_IMPRESSIONS:,} impressions"
