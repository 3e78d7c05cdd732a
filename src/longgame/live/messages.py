"""What callers send and get back, checked once for both Python and HTTP."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import SchemaValidator, core_schema

from longgame.core.errors import InputError
from longgame.io.column_names import find_column
from longgame.io.ids import to_id
from longgame.io.tables import read_table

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
Metrics = Annotated[
    dict[MetricName, Number | None],  # a frame's rows have None for the metrics that they lack
    Field(max_length=MOST_METRICS),
    AfterValidator(lambda metrics: {name: x for name, x in metrics.items() if x is not None}),
]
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


class Scored(Message):
    item: Id
    score: Annotated[float, Field(strict=True)]


def _as_list(given: Any) -> Any:
    """Python's ways of giving scores: a mapping, pairs, or a frame of item and score."""
    if hasattr(given, "columns"):
        table = read_table(given)
        item = table[find_column(table, "item", ["item", "item_id", "id"])].to_list()
        if table.width == 1:
            return item
        given = zip(item, table[find_column(table, "score", ["score"])], strict=True)
    if isinstance(given, Mapping):
        given = given.items()
    return given if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def _as_candidate(entry: Any) -> Any:
    if isinstance(entry, tuple | list) and len(entry) == 2:
        score = entry[1].item() if hasattr(entry[1], "item") else entry[1]  # NumPy's numbers
        return {"item": entry[0], "score": score}
    return entry


def _kind_of(entry: Any) -> str:
    return "scored" if isinstance(entry, dict | Scored) else "id"


Candidate = Annotated[
    Annotated[Id, Tag("id")] | Annotated[Scored, Tag("scored")],
    Discriminator(_kind_of),
    BeforeValidator(_as_candidate),
]
_PLAIN_ID = core_schema.str_schema(  # one that `to_id` leaves as it is
    max_length=MOST_ID_CHARACTERS, pattern=r"^[A-Za-z0-9][A-Za-z0-9_:/-]*$"
)
_PLAIN_SCORED = core_schema.typed_dict_schema(
    {
        "item": core_schema.typed_dict_field(_PLAIN_ID),
        "score": core_schema.typed_dict_field(core_schema.float_schema(allow_inf_nan=False)),
    },
    extra_behavior="forbid",
)
_PLAIN: dict[type, SchemaValidator] = {
    str: SchemaValidator(core_schema.list_schema(_PLAIN_ID)),
    dict: SchemaValidator(core_schema.list_schema(_PLAIN_SCORED)),
}


class Offer(NamedTuple):
    """A request's candidates, with their ids as a log would spell them."""

    ids: list[str]
    entries: list[Any]  # the ids, or pairs of id and score
    spellings: dict[str, str]  # the caller's, if any differ


def _as_offer(given: Any, validate: Callable[[Any], list[Any]]) -> Offer:
    """Hundreds come with each request, so the usual kinds are checked with no call into Python."""
    given = _as_list(given)
    if isinstance(given, list) and 0 < len(given) <= MOST_IN_A_BATCH and type(given[0]) in _PLAIN:
        with suppress(ValidationError):
            plain = _PLAIN[type(given[0])].validate_python(given, strict=True)
            if type(given[0]) is str:
                return Offer(plain, plain, {})
            pairs = list(map(itemgetter("item", "score"), plain))
            return Offer(list(map(itemgetter(0), pairs)), pairs, {})
    entries = validate(given)
    sent = [each if isinstance(each, str) else each.item for each in entries]
    ids = [to_id(id) or id for id in sent]
    tidy = [id if isinstance(e, str) else (id, e.score) for id, e in zip(ids, entries, strict=True)]
    return Offer(ids, tidy, {} if ids == sent else dict(zip(ids[::-1], sent[::-1], strict=True)))


if TYPE_CHECKING:
    Candidates = Offer
else:
    Candidates = Annotated[
        list[Candidate], Field(min_length=1, max_length=MOST_IN_A_BATCH), WrapValidator(_as_offer)
    ]
Count = Annotated[int, Field(ge=0, le=MOST_IN_A_BATCH, strict=True)]
Wanted = Annotated[list[Feature], Field(max_length=MOST_IN_A_BATCH)] | Feature


class RankRequest(Message):
    """The rules are those of `Model.recommend`."""

    id: Id
    user: Name
    k: int = Field(default=10, ge=1, le=MOST_K, strict=True)
    candidates: Candidates | None = None
    context: Features | None = None
    time: Time | None = None
    strength: Annotated[float, Field(ge=0, le=1e15, strict=True)] | None = None
    user_features: Features | None = None
    exclude: list[Name] | None = Field(default=None, max_length=MOST_IN_A_BATCH)
    exclude_seen: bool = Field(default=False, strict=True)
    max_shift: Count | None = None
    max_per: dict[Id, Count] | None = Field(default=None, max_length=MOST_FEATURES)
    where: dict[Id, Wanted] | None = Field(default=None, max_length=MOST_FEATURES)
    pin: dict[Id, Count] | None = Field(default=None, max_length=MOST_K)

    @property
    def offered(self) -> list[Any] | None:
        """The candidates, as ids or as pairs of id and score."""
        return self.candidates.entries if self.candidates else None

    def respelt(self, decision: "Decision") -> "Decision":
        """The caller will look the answer up among its own ids, so their spelling is kept."""
        if not (self.candidates and (names := self.candidates.spellings)):
            return decision
        items = [
            Shown(names.get(each.item, each.item), each.probability, each.value, each.uncertainty)
            for each in decision.items
        ]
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


class _Placed(NamedTuple):
    item: str
    probability: float


class Shown(_Placed):
    """One entry of a list. It unpacks as the pair of its first two attributes.

    Attributes:
        item: Its id.
        probability: That of this item at this place, given those above it and the held draw.
        value: Its long-term value by the posterior mean. None if the model has no values, and in
            a list that is not Longgame's.
        uncertainty: The standard deviation of `value`.
    """

    value: float | None = None
    uncertainty: float | None = None

    def __new__(
        cls,
        item: str,
        probability: float,
        value: float | None = None,
        uncertainty: float | None = None,
    ) -> Self:
        shown = tuple.__new__(cls, (item, probability))
        shown.value, shown.uncertainty = value, uncertainty
        return shown


class Decision(NamedTuple):
    """`arm` is "longgame", "holdout" or "shadow"; `draw` names the sampled value function."""

    id: str
    model: str
    items: Sequence[Shown]
    arm: str
    draw: str | None
