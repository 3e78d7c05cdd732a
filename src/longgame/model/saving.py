"""A fitted model to one archive and back."""

import json
from collections.abc import Iterable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.errors import StorageError
from longgame.data.event_log import Columns
from longgame.data.timeline import Split, Timeline
from longgame.model.fitted import Fitted
from longgame.model.run_folder import CHECKPOINTS, MODEL, SHARDS
from longgame.offline.trained import Trained
from longgame.ranking.candidates import Repeats, Scorer
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.format1 import Format1Scorer
from longgame.ranking.scorer import ValueScorer
from longgame.state.encoder import StateEncoder
from longgame.state.features import FeatureEncoder
from longgame.state.histories import Histories
from longgame.state.pooled import PooledEncoder
from longgame.state.relevance import Relevance
from longgame.state.text import TextEncoder
from longgame.value.baseline import Baseline
from longgame.value.features import ValueFeatures
from longgame.value.model import ValueModel
from longgame.value.outcomes import OutcomeRule
from longgame.value.positions import Positions
from longgame.value.posterior import Posterior
from longgame.value.regression import Evidence
from longgame.value.rewards import RewardRule

MODEL_VERSION = 2
_EVENTS = "user", "item", "time", "session", "feedback"
_MAPPED = "events.", "user_features"  # these grow with the log
_CATALOGUE = "vectors", "effect", "popularity"
_ENCODERS: dict[str, Any] = {
    "item": FeatureEncoder,
    "user": FeatureEncoder,
    "context": FeatureEncoder,
    "text": TextEncoder,
    "relevance": Relevance,
}
_VALUE_PARTS = {
    "features": ValueFeatures,
    "baseline": Baseline,
    "evidence": Evidence,
    "posterior": Posterior,
}
_VALUE_ARRAYS = "weights", "typical", "profiles", "events", "attention"
_NUMBERS: dict[type, tuple[str, ...]] = {
    ValueScorer: ("critic_weight", "strength", "temperature", "departure"),
    Format1Scorer: ("repeat_odds", "departure", "selected", "trend"),
}


class _Parts:
    """An archive's contents. Arrays are stored as such, and the rest in its JSON header."""

    def __init__(self, meta: Any = (), arrays: Any = ()) -> None:
        self.meta, self.arrays = dict(meta), dict(arrays)

    def put(self, prefix: str, thing: Any, names: Iterable[str]) -> None:
        for name in names:
            if isinstance(value := getattr(thing, name), np.ndarray):
                self.arrays[f"{prefix}.{name}"] = value
            else:
                self.meta.setdefault(prefix, {})[name] = value

    def get(self, prefix: str, names: Iterable[str]) -> dict[str, Any]:
        plain = self.meta.get(prefix, {})
        return {
            name: plain[name] if name in plain else self.arrays[f"{prefix}.{name}"]
            for name in names
        }

    def put_own(self, name: str, part: Any) -> None:
        """For a part that has `to_saved`, if it is there."""
        if part is not None:
            self.meta[name], arrays = part.to_saved(name)
            self.arrays |= arrays

    def get_own(self, name: str, kind: Any) -> Any:
        return kind.from_saved(self.meta[name], self.arrays, name) if name in self.meta else None


def write_model(fitted: Fitted, folder: Path) -> None:
    write_archive(folder / MODEL, to_archive(fitted))


def read_model(folder: Path) -> Fitted:
    if not (folder / MODEL).exists():
        unfinished = any((folder / name).exists() for name in (*CHECKPOINTS, SHARDS))
        raise StorageError(
            f"The fit in {folder} did not finish. Run the same fit again to continue it."
            if unfinished
            else f"There is no model in {folder}: {MODEL} is missing. Check the path, or make "
            f"one with: longgame fit LOG --out {folder}"
        )
    migrations = {1: _from_format_1}
    return from_archive(read_archive(folder / MODEL, "model", MODEL_VERSION, migrations, _MAPPED))


def to_archive(fitted: Fitted) -> Archive:
    scorer, histories, catalogue = fitted.scorer, fitted.histories, fitted.scorer.catalogue
    meta = {
        "histories": [histories.session_gap, histories.usual_gap, histories.end],
        "columns": asdict(fitted.columns),
        "rule": asdict(fitted.rule),
        "split": list(fitted.split),
        "repeats": list(scorer.repeats),
        "settings": fitted.settings,
        "report": fitted.report,
    }
    arrays = {
        "item_ids": _packed(catalogue.names),
        "user_ids": _packed(histories.user_ids.to_list()),
        "titles": _packed(fitted.titles),
        "attributes": _packed(catalogue.attributes.to_dict(as_series=False)),
        "user_features": histories.user_features,
    }
    parts = _Parts(meta, arrays)
    parts.put("catalogue", catalogue, _CATALOGUE)
    parts.put("events", histories.timeline, _EVENTS)
    parts.put("state", scorer.encoder.pooled, _names(PooledEncoder))
    parts.put("scorer", scorer, _NUMBERS[type(scorer)])
    for name in _ENCODERS:
        parts.put_own(name, getattr(scorer.encoder, name))
    assert isinstance(scorer, ValueScorer | Format1Scorer)
    parts.put_own("policy", scorer.policy)
    if isinstance(scorer, ValueScorer):
        parts.put("positions", scorer.positions, Positions._fields)
    elif scorer.imitation is not scorer.policy:
        parts.put_own("behaviour", scorer.imitation)
    if (value := scorer.value) is not None:
        parts.put("value", value, _VALUE_ARRAYS)
        parts.put("value.rule", value.rule, _names(OutcomeRule)[1:])
        for name, kind in _VALUE_PARTS.items():
            parts.put(f"value.{name}", getattr(value, name), _names(kind))
    return Archive("model", MODEL_VERSION, parts.meta, parts.arrays)


def from_archive(saved: Archive) -> Fitted:
    parts, meta, arrays = _Parts(saved.meta, saved.arrays), saved.meta, saved.arrays
    item_ids, user_ids = (
        pl.Series("id", _unpacked(arrays[name]), pl.String) for name in ("item_ids", "user_ids")
    )
    attributes = pl.DataFrame(_unpacked(arrays["attributes"])).cast(pl.String)
    catalogue = Catalogue(item_ids, **parts.get("catalogue", _CATALOGUE), attributes=attributes)
    timeline, rule = Timeline(**parts.get("events", _EVENTS)), RewardRule(**meta["rule"])
    return Fitted(
        scorer=_scorer(parts, catalogue, rule),
        histories=Histories(user_ids, arrays["user_features"], timeline, *meta["histories"]),
        columns=Columns(**meta["columns"]),
        rule=rule,
        split=Split(*meta["split"]),
        titles=_unpacked(arrays["titles"]),
        settings=meta["settings"],
        report=meta["report"],
    )


def _scorer(parts: _Parts, catalogue: Catalogue, rule: RewardRule) -> Scorer:
    encoder = StateEncoder(
        PooledEncoder(**parts.get("state", _names(PooledEncoder))),
        **{name: parts.get_own(name, kind) for name, kind in _ENCODERS.items()},
    )
    shared = encoder, catalogue, Repeats(*parts.meta["repeats"])
    policy, numbers = parts.get_own("policy", Trained), parts.meta["scorer"]
    if encoder.relevance is None:
        imitation = parts.get_own("behaviour", Trained) or policy
        return Format1Scorer(*shared, policy=policy, imitation=imitation, **numbers)
    value = None
    if "value.rule" in parts.meta:
        value = ValueModel(
            rule=OutcomeRule(rule, **parts.meta["value.rule"]),
            **{
                name: kind(**parts.get(f"value.{name}", _names(kind)))
                for name, kind in _VALUE_PARTS.items()
            },
            **parts.get("value", _VALUE_ARRAYS),
        )
    positions = Positions(**parts.get("positions", Positions._fields))
    return ValueScorer(*shared, positions, value, policy, **numbers)


def _from_format_1(old: Archive) -> Archive:
    (*odds, allowed, in_session), departure, selected, trend = old.meta["ranker"]
    scorer = {"repeat_odds": odds, "departure": departure, "selected": selected, "trend": trend}
    state = dict(zip(_names(PooledEncoder), old.meta["state"], strict=False))
    meta = {**old.meta, "scorer": scorer, "state": state, "repeats": [allowed, in_session]}
    return replace(old, version=2, meta=meta, arrays={**old.arrays, "attributes": _packed({})})


def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _packed(value: Any) -> np.ndarray:
    """Long lists of text go among the arrays, since the header's size is limited."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _unpacked(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
