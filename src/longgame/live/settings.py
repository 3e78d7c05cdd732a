"""How a live recommender explores, who is left out of it, and what its experiment is judged by."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from longgame.core.settings import Settings

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]


class LiveSettings(Settings):
    exploration: float = Field(0.5, ge=0, le=1)
    hold_sessions: int = Field(4, ge=1)
    holdout: float = Field(0, ge=0, le=1)
    shadow: bool = False
    seed: int = 0


class Declaration(Settings):
    """The metric that decides an experiment, and those that it must not harm."""

    metric: str | None = Field(default=None, min_length=1)
    guardrails: Names = ()
    lower_is_better: Names = ()

    @property
    def is_given(self) -> bool:
        return bool(self.metric or self.guardrails or self.lower_is_better)
