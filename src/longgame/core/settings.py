"""Settings are checked once, where they come in."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from longgame.core.errors import InputError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            close = get_close_matches(name, cls.model_fields, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "docs/settings.md lists them."
            raise InputError(f"There is no setting {name!r} for this method. {hint}")
        raise InputError(f"The setting {name} cannot be {problem['input']!r}: {problem['msg']}.")
