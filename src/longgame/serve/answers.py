"""The bodies that the service answers with, as its OpenAPI schema shows them."""

from typing import Literal

from pydantic import BaseModel


class RankedItem(BaseModel):
    item: str
    probability: float
    value: float | None
    uncertainty: float | None


class Ranked(BaseModel):
    id: str
    model: str
    items: list[RankedItem]
    arm: Literal["longgame", "holdout", "shadow"]
    draw: str | None


class Stored(BaseModel):
    stored: int
    duplicates: int


class Changed(BaseModel):
    added: int
    retired: int


class Deleted(BaseModel):
    deleted: str


class Serving(BaseModel):
    status: Literal["ok"] = "ok"
    model: str
    canary: str | None = None
    behind: bool = False  # the store has promoted a model that this process cannot load


class Refusal(BaseModel):
    detail: str
    field: str | None = None
