"""One option of an experiment: its label, its help text, and the values that it accepts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple, Protocol

from knncore.errors import InputError, quote_value


class RegistryEntry(Protocol):
    """An entry of a registry such as `METRICS`."""

    @property
    def label(self) -> str: ...

    @property
    def help(self) -> str: ...


class Choice(NamedTuple):
    """A registry entry that has only a label and a help text."""

    label: str
    help: str = ""


@dataclass(frozen=True)
class Option:
    """The description and validation of one setting or view parameter."""

    label: str = ""
    help: str = ""
    registry: Mapping[str, RegistryEntry] = field(default_factory=dict)
    """The accepted values. It is read on each use, so a new entry takes effect at once."""
    bounds: tuple[float, float] | None = None
    """The inclusive range of a number, which must be an integer if the bounds are."""
    normalise: Callable[[Any], Any] | None = None
    """For any other value: returns its canonical form, or raises `InputError`."""
    group: str = ""
    is_applicable: Callable[[Any], bool] = lambda _settings: True
    """Whether this option has any effect under the given settings."""

    @classmethod
    def from_labels(cls, **labels: str) -> Option:
        """Create an option whose values are the keywords, with their `labels`."""
        return cls(registry={value: Choice(label) for value, label in labels.items()})

    @property
    def choices(self) -> dict[str, str]:
        """The label of each value."""
        return {value: entry.label for value, entry in self.registry.items()}

    def validate(self, name: str, value: Any) -> Any:
        """Return `value` in canonical form, or raise `InputError` that names the option `name`."""
        if self.normalise:
            return self.normalise(value)
        if self.bounds:
            low, high = self.bounds
            requires_integer = isinstance(low, int)
            is_number = not isinstance(value, bool) and isinstance(
                value, Integral if requires_integer else Real
            )
            if not (is_number and low <= value <= high):
                type_name = "whole number" if requires_integer else "number"
                raise InputError(
                    f"{name} must be a {type_name} from {low:,} to {high:,}, "
                    f"not {quote_value(value)}."
                )
            return int(value) if value == int(value) else float(value)
        if self.registry and not (isinstance(value, str) and value in self.registry):
            raise InputError(
                f"{name} must be one of {', '.join(self.registry)}, not {quote_value(value)}."
            )
        return value

    def parse(self, name: str, text: str) -> Any:
        """Convert `text` from a link or the command line to a valid value of the option `name`."""
        if self.bounds and re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", text):
            return self.validate(name, float(text) if "." in text else int(text))
        return self.validate(name, text)
