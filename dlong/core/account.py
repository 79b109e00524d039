"""The record of who and what was kept or dropped, and why."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Account:
    """Counts and remarks by section, in the order they arose. Never holds a person's ID.

    Sections are ``genotypes``, ``phenotypes``, ``trait <name>``, ``sets`` and the like.
    `dlong check` prints the account, and ``run.json`` and the report keep it.
    """

    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def count(self, section: str, label: str, number: int) -> None:
        """Record a count under a label that reads as a phrase: "visits without a time"."""
        self.counts.setdefault(section, {})[label] = int(number)

    def note(self, section: str, message: str) -> None:
        """Record a rule that was applied, or a fact that helps to read the results."""
        messages = self.notes.setdefault(section, [])
        if message not in messages:
            messages.append(message)

    def warn(self, message: str) -> None:
        """Record something that the user should look at before trusting the results."""
        if message not in self.warnings:
            self.warnings.append(message)

    def update(self, other: "Account") -> None:
        """Add the entries of an account that was kept elsewhere."""
        for section, counts in other.counts.items():
            self.counts.setdefault(section, {}).update(counts)
        for section, messages in other.notes.items():
            for message in messages:
                self.note(section, message)
        for message in other.warnings:
            self.warn(message)

    def to_json(self) -> dict[str, Any]:
        return {"counts": self.counts, "notes": self.notes, "warnings": self.warnings}
