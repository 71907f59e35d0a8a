"""Objects that are saved as the arguments of their constructor."""

import inspect
from typing import Any, Self

import numpy as np


class Settings:
    """Saves each constructor argument, a plain value, from the attribute of the same name."""

    def get_config(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in constructor_keywords(type(self))}
        return {name: _plain(value) for name, value in values.items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in config.items()})


def constructor_keywords(kind: type) -> list[str]:
    """Return the keywords of a class, and its parents' as far as `**kwargs` reaches, up to Keras."""
    names: list[str] = []
    for owner in kind.__mro__:
        if "__init__" not in vars(owner):
            continue
        if owner.__module__.startswith("keras."):
            break
        _, *parameters = inspect.signature(vars(owner)["__init__"]).parameters.values()
        names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return names


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
