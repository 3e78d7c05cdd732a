"""The settings of `fit` that concern the log and the served list, and how they join training's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field

from longgame.core.settings import Settings
from longgame.offline.algorithm import TrainSettings
from longgame.offline.algorithms import method_name, method_settings
from longgame.ranking.ranker import PAGE
from longgame.value.returns import Discounting
from longgame.value.rewards import RewardName


class LogSettings(Settings):
    reward: RewardName = "both"
    paper_rewards: bool = False
    churn_days: float | None = Field(None, gt=0)
    discounting: Discounting = "session"
    lookahead: int = Field(4, ge=0, le=50)
    held_out: float = Field(0.2, ge=0.02, le=0.5)
    item_dims: int = Field(32, ge=1, le=512)
    item_effects: bool = True
    repeats: bool | None = None
    hit_rate_floor: float = Field(0.8, ge=0, le=1)
    departure: int | None = Field(None, ge=0, le=PAGE)


# Session rewards are far noisier than a simulator's, so small, strongly decayed networks do best.
_TRAINING_ON_LOGS = {
    "steps": 3000,
    "hidden": (64, 64),
    "actor_learning_rate": 3e-3,
    "critic_learning_rate": 1e-3,
    "actor_weight_decay": 0.1,
    "critic_weight_decay": 1.0,
    "actor_every": 1,
}
_RESACT_ON_LOGS = {
    "candidates": PAGE,
    "target_candidates": 1,
    "layer_norm": False,  # it would undo the weight decay
}
# The winners of benchmarks/tune_on_logs.py.
_METHODS_ON_LOGS: dict[str, dict[str, Any]] = {
    "resact": _RESACT_ON_LOGS,
    "myopic": _RESACT_ON_LOGS,
    "iql": {"beta": 10.0},
    "bcq": {"perturbation": 0.3},
    "rebrac": {"actor_penalty": 0.01},
    "td3": {"actor_learning_rate": 1e-3},
}
_PAPER = {
    "paper_rewards": True,
    "discounting": "request",
    "lookahead": 0,
    "item_effects": False,
}


class FitSettings(NamedTuple):
    algorithm: str
    log: LogSettings
    training: TrainSettings

    @classmethod
    def of(cls, algorithm: str, preset: str | None, given: Mapping[str, Any]) -> "FitSettings":
        name = method_name(algorithm)
        for_log = {key: value for key, value in given.items() if key in LogSettings.model_fields}
        rest = {key: value for key, value in given.items() if key not in for_log}
        usual = _TRAINING_ON_LOGS | _METHODS_ON_LOGS.get(name, {})
        training = method_settings(name, rest, preset, usual)
        return cls(name, LogSettings.checked((_PAPER if preset else {}) | for_log), training)

    def for_behaviour(self) -> TrainSettings:
        """Those of the imitation that is trained beside a method that has none of its own."""
        shared = self.training.model_dump(include={"steps", "seed", "hidden"})
        return method_settings("imitation", shared, defaults=_TRAINING_ON_LOGS)

    def flat(self) -> dict[str, Any]:
        log, training = self.log.model_dump(), self.training.model_dump(mode="json")
        return {"algorithm": self.algorithm, **log, **training}
