"""Typed, immutable settings whose errors name the key and the cure."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic

from jaxcil.errors import UsageError, suggest

# A setting that holds several values, of which users often give just one.
type OneOrMore[Item] = Annotated[
    tuple[Item, ...],
    pydantic.BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    pydantic.Field(min_length=1),
]
_BRIEF = reprlib.Repr(maxstring=200)
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]


def idle_if(condition: object, reason: str, *keys: str) -> dict[str, str]:
    """Make entries for `Settings.idle`."""
    return dict.fromkeys(keys if condition else (), reason)


class Settings(pydantic.BaseModel):
    # A command uses one method, so the others' validators are never built.
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def idle(self) -> dict[str, str]:
        """List the settings that have no effect under the others, each with words that say when."""
        return {}

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        return cls.validated(values)

    @classmethod
    def validated(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(dict(values))
        except pydantic.ValidationError as error:
            raise UsageError(cls._explain(error)) from None

    @classmethod
    def _explain(cls, error: pydantic.ValidationError) -> str:
        first, *others = error.errors()
        if not first["loc"]:
            return first["msg"].removeprefix("Value error, ")
        key = str(first["loc"][0])
        if first["type"] in ("extra_forbidden", "invalid_key"):
            return f"There is no setting {key!r}. {suggest(key, cls.model_fields)}"
        if first["type"] == "missing":
            return f"The setting {key!r} is required."
        # A value that may take several forms fails once for each of them.
        same = [other for other in others if other["loc"][0] == key and other["input"] == first["input"]]
        reasons = dict.fromkeys(problem["msg"].removeprefix("Value error, ") for problem in [first, *same])
        worded = ", or ".join(reason.replace("Input should", "it should") for reason in reasons)
        return f"{key} cannot be {_BRIEF.repr(first['input'])}: {worded}."
