"""How a live recommender explores, and who is left out of it."""

from pydantic import Field

from longgame.core.settings import Settings


class LiveSettings(Settings):
    exploration: float = Field(0.5, ge=0, le=1)
    hold_sessions: int = Field(4, ge=1)
    holdout: float = Field(0, ge=0, le=1)
    shadow: bool = False
    seed: int = 0
