"""A fitted model to one archive and back."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from longgame.core.archive import Archive, read_archive, write_archive
from longgame.core.errors import StorageError
from longgame.data.event_log import Columns
from longgame.data.timeline import Split, Timeline
from longgame.model.fitted import Fitted
from longgame.model.run_folder import CHECKPOINTS, MODEL
from longgame.offline.trained import Trained
from longgame.ranking.catalogue import Catalogue
from longgame.ranking.ranker import Ranker, Repeats
from longgame.state.feature_context import Encoders
from longgame.state.features import FeatureEncoder
from longgame.state.histories import Histories
from longgame.state.pooled import StateEncoder
from longgame.value.rewards import RewardRule

MODEL_VERSION = 1
_FEATURES = "item", "user", "context"
_CATALOGUE = "vectors", "effect", "popularity"


def write_model(fitted: Fitted, folder: Path) -> None:
    ranker, histories, state = fitted.ranker, fitted.histories, fitted.encoders.state
    meta: dict[str, Any] = {
        "ranker": [list(ranker.repeats), ranker.departure, ranker.candidates, ranker.trend],
        "histories": [histories.session_gap, histories.usual_gap, histories.end],
        "state": [state.item_dims, state.user_dims, state.context_dims, state.has_feedback],
        "columns": asdict(fitted.columns),
        "rule": asdict(fitted.rule),
        "split": list(fitted.split),
        "training_events": fitted.training_events,
        "settings": fitted.settings,
        "report": fitted.report,
    }
    arrays = {
        "item_ids": _packed(ranker.catalogue.ids.to_list()),
        "user_ids": _packed(histories.user_ids.to_list()),
        "titles": _packed(fitted.titles),
        "user_features": histories.user_features,
        "state.feedback_scale": state.feedback_scale,
        "state.count_scale": state.count_scale,
        **{f"catalogue.{name}": getattr(ranker.catalogue, name) for name in _CATALOGUE},
        **{f"events.{f.name}": getattr(histories.timeline, f.name) for f in fields(Timeline)},
    }
    parts: dict[str, Any] = {name: getattr(fitted.encoders, name) for name in _FEATURES}
    parts["policy"] = ranker.policy
    if ranker.behaviour is not ranker.policy:
        parts["behaviour"] = ranker.behaviour
    for name, part in parts.items():
        meta[name], own = part.to_saved(name)
        arrays |= own
    write_archive(folder / MODEL, Archive("model", MODEL_VERSION, meta, arrays))


def read_model(folder: Path) -> Fitted:
    if not (folder / MODEL).exists():
        unfinished = any((folder / name).exists() for name in CHECKPOINTS)
        raise StorageError(
            f"The fit in {folder} did not finish. Run the same fit again to continue it."
            if unfinished
            else f"There is no model in {folder}: {MODEL} is missing. Check the path, or make "
            f"one with: longgame fit LOG --out {folder}"
        )
    saved = read_archive(folder / MODEL, "model", MODEL_VERSION)
    meta, arrays = saved.meta, saved.arrays
    policy = behaviour = Trained.from_saved(meta["policy"], arrays, "policy")
    if "behaviour" in meta:
        behaviour = Trained.from_saved(meta["behaviour"], arrays, "behaviour")
    item_ids, user_ids = (
        pl.Series("id", _unpacked(arrays[name]), pl.String) for name in ("item_ids", "user_ids")
    )
    catalogue = Catalogue(item_ids, *(arrays[f"catalogue.{name}"] for name in _CATALOGUE))
    repeats, *choices = meta["ranker"]
    scales: dict[str, Any] = {
        name: arrays[f"state.{name}"] for name in ("feedback_scale", "count_scale")
    }
    features = [FeatureEncoder.from_saved(meta[name], arrays, name) for name in _FEATURES]
    timeline = Timeline(*(arrays[f"events.{field.name}"] for field in fields(Timeline)))
    return Fitted(
        ranker=Ranker(policy, behaviour, catalogue, Repeats(*repeats), *choices),
        encoders=Encoders(StateEncoder(*meta["state"], **scales), *features),
        histories=Histories(user_ids, arrays["user_features"], timeline, *meta["histories"]),
        columns=Columns(**meta["columns"]),
        rule=RewardRule(**meta["rule"]),
        split=Split(*meta["split"]),
        training_events=meta["training_events"],
        titles=_unpacked(arrays["titles"]),
        settings=meta["settings"],
        report=meta["report"],
    )


def _packed(value: Any) -> np.ndarray:
    """Long lists of text go among the arrays, since the header's size is limited."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _unpacked(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
