"""The record of who and what was kept or dropped, and why.

A page may not show a count of a few people, so a message keeps its values apart from its words:

    account.warn("{n} people of {file} have no genotypes.", n=Count.people(3, of=500), file=name)

A `Message` and a `Count` read as the exact text and number, for the terminal and ``run.json``.
A page spells them anew, through `dlong.report.small_cells.CountRule`. What has no type is
treated as the worst case there: a bare whole number counts people, and a number inside plain
text is hidden.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from itertools import chain
from numbers import Integral, Real
from typing import Any, Literal, SupportsInt

Unit = Literal["people", "visits", "things"]


class Count(int):
    """A number that knows what it counts, and the whole that it is part `of`.

    Pairs and families count as people, and rows and cells of a table of people as visits.
    In a message, ``{n:.0%}`` gives its share of the whole.
    """

    unit: Unit
    of: int | None

    def __new__(
        cls, number: SupportsInt, unit: Unit = "people", of: SupportsInt | None = None
    ) -> "Count":
        count = super().__new__(cls, int(number))
        count.unit, count.of = unit, None if of is None else int(of)
        return count

    @classmethod
    def people(cls, number: SupportsInt, of: SupportsInt | None = None) -> "Count":
        return cls(number, "people", of)

    @classmethod
    def visits(cls, number: SupportsInt, of: SupportsInt | None = None) -> "Count":
        return cls(number, "visits", of)

    @classmethod
    def things(cls, number: SupportsInt, of: SupportsInt | None = None) -> "Count":
        """Count variants, genes or anything else that tells nothing about people."""
        return cls(number, "things", of)

    @property
    def is_personal(self) -> bool:
        return self.unit != "things"

    def __format__(self, spec: str) -> str:
        if spec.endswith("%"):
            return format(self / self.of if self.of else 0, spec)
        return format(int(self), spec or ",")


@dataclass(frozen=True)
class Terms:
    """Terms of the mean model. A page hides those of small groups, whose labels may be IDs."""

    names: Iterable[str]
    separator: str = ", "

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))

    def __str__(self) -> str:
        return self.separator.join(self.names)


@dataclass(frozen=True)
class Private:
    """A label or value from the data, which a page hides if the model has any small group."""

    text: str

    def __str__(self) -> str:
        return self.text


Value = Count | Terms | Private | str | float


class Message(str):
    """A literal template, as for `str.format`, and its values. Text in a value stays text."""

    template: str
    values: dict[str, Value]

    def __new__(cls, template: str, /, **values: object) -> "Message":
        typed = {name: _typed(value) for name, value in values.items()}
        message = super().__new__(cls, template.format_map(typed))
        message.template, message.values = template, typed
        return message

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, Value]]:
        return (self.template,), self.values

    def counts(self) -> list[Count]:
        """List its counts, with those of the messages inside it."""
        inner = (value.counts() for value in self.values.values() if isinstance(value, Message))
        return [
            *(value for value in self.values.values() if isinstance(value, Count)),
            *chain(*inner),
        ]


def _typed(value: object) -> Value:
    if isinstance(value, Value):
        return value
    if isinstance(value, Integral):
        return Count.people(value)
    return float(value) if isinstance(value, Real) else str(value)


def some_names(names: Iterable[str], most: int = 5) -> str:
    """List the first genes, columns or chromosomes, and count the rest. It is not for people."""
    names = list(names)
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def types_to_json(messages: Iterable[str]) -> dict[str, Any]:
    """Return what to store beside the messages' text, for `with_types`."""
    return {str(each): _to_json(each) for each in messages if isinstance(each, Message)}


def with_types(texts: Iterable[str], types: Mapping[str, Any]) -> list[str]:
    """Restore stored messages. One that was stored without its values stays plain text."""
    return [_from_json(types.get(text, text)) for text in texts]


def _to_json(value: Value) -> Any:
    match value:
        case Message():
            values = {name: _to_json(each) for name, each in value.values.items()}
            return {"template": value.template, "values": values}
        case Count():
            return {"number": int(value), "unit": value.unit, "of": value.of}
        case Terms() | Private():
            return asdict(value)
    return value


def _from_json(stored: Any) -> Any:
    match stored:
        case {"template": template, "values": values}:
            return Message(template, **{name: _from_json(each) for name, each in values.items()})
        case {"number": _}:
            return Count(**stored)
        case {"names": _}:
            return Terms(**stored)
        case {"text": text}:
            return Private(text)
    return stored


@dataclass
class Account:
    """Counts and remarks by section, in the order they arose. Never holds a person's ID.

    Sections are ``genotypes``, ``phenotypes``, ``trait <name>``, ``sets`` and the like.
    `dlong check` prints the account, and ``run.json`` and the report keep it.
    """

    counts: dict[str, dict[str, Count]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def count(self, section: str, label: str, number: SupportsInt) -> None:
        """Record a `Count` under a label that reads as a phrase. A bare number counts people."""
        count = number if isinstance(number, Count) else Count.people(number)
        self.counts.setdefault(section, {})[label] = count

    def note(self, section: str, message: str, /, **values: object) -> None:
        """Record a rule that was applied, or a fact that helps to read the results."""
        _add(self.notes.setdefault(section, []), message, values)

    def warn(self, message: str, /, **values: object) -> None:
        """Record something that the user should look at before trusting the results."""
        _add(self.warnings, message, values)

    def update(self, other: "Account") -> None:
        """Add the entries of an account that was kept elsewhere."""
        for section, counts in other.counts.items():
            self.counts.setdefault(section, {}).update(counts)
        for section, messages in other.notes.items():
            for message in messages:
                self.note(section, message)
        for message in other.warnings:
            self.warn(message)

    @property
    def messages(self) -> list[str]:
        return [*self.warnings, *chain(*self.notes.values())]

    def to_json(self) -> dict[str, Any]:
        """Return a copy: plain numbers and text to read, and their ``types`` for `from_json`."""

        def each_count(spell: Callable[[Count], Any]) -> dict[str, dict[str, Any]]:
            return {
                section: {label: spell(count) for label, count in counts.items()}
                for section, counts in self.counts.items()
            }

        return {
            "counts": each_count(int),
            "notes": {section: list(map(str, notes)) for section, notes in self.notes.items()},
            "warnings": list(map(str, self.warnings)),
            "types": {"counts": each_count(_to_json), "messages": types_to_json(self.messages)},
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Account":
        """Restore an account. Format 1 has no ``types``, so all its counts are of people."""
        types = stored.get("types", {"counts": stored["counts"], "messages": {}})
        account = cls(warnings=with_types(stored["warnings"], types["messages"]))
        for section, counts in types["counts"].items():
            for label, count in counts.items():
                account.count(section, label, _from_json(count))
        for section, notes in stored["notes"].items():
            account.notes[section] = with_types(notes, types["messages"])
        return account


def _add(messages: list[str], message: str, values: dict[str, object]) -> None:
    message = Message(message, **values) if values else message
    if message not in messages:
        messages.append(message)
