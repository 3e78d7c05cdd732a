"""What callers send and get back, checked once for both Python and HTTP."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from longgame.core.errors import InputError
from longgame.io.ids import to_id

MOST_K = 1_000
MOST_IN_A_BATCH = 10_000
MOST_ID_CHARACTERS = 256
MOST_FEATURES = 200
MOST_METRICS = 50

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _LATEST = -2_208_988_800, 7_258_118_400  # the years 1900 and 2200, as in logs
_COMPACT_DATE = re.compile(r"(19|2[01])\d\d[01]\d[0-3]\d(\d{6})?")

T = TypeVar("T")


class FieldError(InputError):
    """Bad input, with the path of the field at fault, such as `3.time`."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field

    @classmethod
    def of(cls, problem: Mapping[str, Any]) -> "FieldError":
        """From one of Pydantic's errors."""
        path = ".".join(map(str, problem["loc"])).removeprefix("body.") or "body"
        field = path.encode(errors="replace").decode()[:MOST_ID_CHARACTERS]
        return cls(field, f"{problem['msg'].removeprefix('Value error, ')}.")


class ConflictError(FieldError):
    """An id that was used before for something else."""


def checked(adapter: TypeAdapter[T], value: object) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise FieldError.of(error.errors()[0]) from None


def microseconds(time: object) -> int:
    """Since 1970. Text such as "20250302" is a date, and a number is always Unix seconds."""
    if isinstance(time, str) and _COMPACT_DATE.fullmatch(text := time.strip()):
        with suppress(ValueError):
            time = datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
    if isinstance(time, str):
        with suppress(ValueError):
            time = float(time)
    if isinstance(time, str):
        with suppress(ValueError):
            time = datetime.fromisoformat(time)
    if isinstance(time, datetime):
        since = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
        if _EARLIEST <= since.total_seconds() <= _LATEST:
            return since // timedelta(microseconds=1)
    if (
        isinstance(time, int | float)
        and not isinstance(time, bool)
        and _EARLIEST <= time <= _LATEST
    ):
        return round(time * 1_000_000)
    raise ValueError("Give Unix seconds or ISO 8601, between the years 1900 and 2200")


def _as_in_logs(id: str) -> str:
    if not (tidy := to_id(id)):
        raise ValueError("An id cannot be blank")
    return tidy


def _one_complaint(value: object, validate: Callable[[object], T]) -> T:
    try:
        return validate(value)
    except ValidationError:  # which has one for each type that was tried
        raise ValueError("A feature is a finite number, a short text, true or false") from None


Text = Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]*$")]
Id = Annotated[
    str,
    Field(min_length=1, max_length=MOST_ID_CHARACTERS, pattern=r"^[^\x00]*$"),
    BeforeValidator(lambda id: str(id) if type(id) is int else id),
]
Name = Annotated[Id, AfterValidator(_as_in_logs)]  # of a user or an item
Number = Annotated[float, Field(ge=-1e15, le=1e15)]
Feature = Annotated[bool | int | float | Text | None, WrapValidator(_one_complaint)]
Features = Annotated[dict[Id, Feature], Field(max_length=MOST_FEATURES)]
MetricName = Annotated[str, Field(pattern=r"^\w[\w .:/-]{0,63}$")]
Metrics = Annotated[dict[MetricName, Number], Field(max_length=MOST_METRICS)]
Time = Annotated[
    int,
    BeforeValidator(microseconds),
    WithJsonSchema(
        {
            "description": "Unix seconds, or ISO 8601. Without an offset it is UTC.",
            "anyOf": [
                {"type": "number", "minimum": _EARLIEST, "maximum": _LATEST},
                {"type": "string", "format": "date-time"},
            ],
        }
    ),
]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class RankRequest(Message):
    id: Id
    user: Name
    k: int = Field(default=10, ge=1, le=MOST_K, strict=True)
    candidates: list[Id] | None = Field(default=None, min_length=1, max_length=MOST_IN_A_BATCH)
    context: Features | None = None
    time: Time | None = None
    _spellings: dict[str, str] | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _respell_candidates(self) -> Self:
        """The caller will look the answer up among its own ids, so their spelling is kept."""
        if (given := self.candidates) and (tidy := [to_id(id) or id for id in given]) != given:
            self.candidates = tidy
            self._spellings = dict(zip(tidy[::-1], given[::-1], strict=True))
        return self

    def respelt(self, decision: "Decision") -> "Decision":
        if not (self.candidates and (names := self._spellings)):
            return decision
        items = [Shown(names.get(item, item), chance) for item, chance in decision.items]
        return decision._replace(items=items)


class Event(Message):
    id: Id
    user: Name
    item: Name
    time: Time
    feedback: Number | None = None
    decision: Id | None = None
    metrics: Metrics | None = None


Events = Annotated[
    list[Event],
    Field(max_length=MOST_IN_A_BATCH),
    BeforeValidator(lambda body: [body] if isinstance(body, dict) else body),
]


class Reward(Message):
    id: Id
    decision: Id
    value: Number


class Item(Message):
    item: Name = Field(validation_alias=AliasChoices("item", "id"))
    features: Features | None = None
    title: Text | None = None


ItemOrId = Annotated[
    Item,
    BeforeValidator(
        lambda entry: entry if isinstance(entry, dict | Item) else {"item": entry},
        json_schema_input_type=Item | Id,
    ),
]


class ItemChanges(Message):
    """Also takes a list of items, in which `"retired": true` marks those to retire."""

    add: list[ItemOrId] = Field([], max_length=MOST_IN_A_BATCH)
    retire: list[ItemOrId] = Field(
        [], max_length=MOST_IN_A_BATCH, validation_alias=AliasChoices("retire", "remove")
    )

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, body: Any) -> Any:
        if isinstance(body, dict) and list(body) == ["items"]:
            body = body["items"]
        if isinstance(body, dict) and ("item" in body or "id" in body):
            body = [body]
        if not isinstance(body, list):
            return body
        changes: dict[str, list[Any]] = {"add": [], "retire": []}
        for entry in body:
            entry = dict(entry) if isinstance(entry, dict) else {"item": entry}
            retired, active = entry.pop("retired", False), entry.pop("active", True)
            if not (isinstance(retired, bool) and isinstance(active, bool)):
                raise ValueError("retired and active are true or false")
            changes["retire" if retired or not active else "add"].append(entry)
        return changes


class Shown(NamedTuple):
    """`probability` is the item's chance at its place, given those above and the held draw."""

    item: str
    probability: float


class Decision(NamedTuple):
    """`arm` is "longgame", "holdout" or "shadow"; `draw` names the sampled value function."""

    id: str
    model: str
    items: Sequence[Shown]
    arm: str
    draw: str | None
