"""The settings of `fit` that concern the log and the served list, and how they join training's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from longgame.core.settings import Settings
from longgame.data.event_log import SHARD_EVENTS
from longgame.offline.algorithm import TrainSettings
from longgame.offline.algorithms import method_name, method_settings
from longgame.ranking.candidates import PAGE
from longgame.value.returns import Discounting

Share = Annotated[float, Field(ge=0, le=1)]


class LogSettings(Settings):
    reward: str | dict[str, float] = "both"
    floors: dict[str, Share] | None = None
    paper_rewards: bool = False
    churn_days: float | None = Field(None, gt=0)
    discounting: Discounting = "session"
    lookahead: int = Field(4, ge=0, le=50)
    held_out: float = Field(0.2, ge=0.02, le=0.5)
    item_dims: int = Field(32, ge=1, le=512)
    text_encoder: str | None = None
    value_model: bool = True
    value_events: int = Field(300_000, ge=1000)
    shard_events: int = Field(SHARD_EVENTS, ge=1000)
    item_effects: bool = True
    repeats: bool | None = None
    log_kind: Literal["choices", "impressions"] | None = None
    hit_rate_floor: Share | None = None
    strength: float | None = Field(None, ge=0)
    temperature: float | None = Field(None, gt=0)
    departure: int | None = Field(None, ge=0, le=PAGE)


# Session rewards are far noisier than a simulator's, so small, strongly decayed networks do best.
_TRAINING_ON_LOGS: dict[str, Any] = {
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
_METHODS_ON_LOGS: dict[str, dict[str, Any]] = {
    "resact": _RESACT_ON_LOGS,
    "myopic": _RESACT_ON_LOGS,
    "iql": {"beta": 10.0},
    "bcq": {"perturbation": 0.3},
    "rebrac": {"actor_penalty": 0.01},
    "td3": {"actor_learning_rate": 1e-3},
}
_POLICY_STEPS = 750
_PAPER = {
    "paper_rewards": True,
    "discounting": "request",
    "lookahead": 0,
    "item_effects": False,
    "value_model": False,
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

    def for_policy(self) -> TrainSettings:
        """Beside a value model, the actor and critic stop early: they have little left to learn."""
        steps = self.training.steps
        if self.log.value_model and steps <= _TRAINING_ON_LOGS["steps"]:
            steps = min(steps, _POLICY_STEPS)
        return self.training.model_copy(update={"steps": steps})

    def flat(self) -> dict[str, Any]:
        log, training = self.log.model_dump(), self.training.model_dump(mode="json")
        return {"algorithm": self.algorithm, **log, **training}
