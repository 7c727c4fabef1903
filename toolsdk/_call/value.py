"""The base of the frozen values. A frozen dataclass takes ten times as long to make, and a call makes several."""

from __future__ import annotations

from typing import Any, NoReturn, Self, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Value:
    def __init__(self, **fields: Any) -> None:
        _set_fields(self, fields)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A {type(self).__name__} is frozen. Make another with `.but({name}=...)`.")

    def but(self, **changes: Any) -> Self:
        """A copy with other fields."""
        return type(self)(**vars(self) | changes)


_set_fields = vars(Value)["__dict__"].__set__
