"""The promises that a healthy run keeps, and how far a dump shows that it kept one."""

from dataclasses import dataclass
from typing import Any, Literal

from reports.locale import Phrase, tr

# Proven: an experiment showed it. Watched: no check saw it broken. Unchecked: none could run.
State = Literal["broken", "proven", "watched", "unchecked"]

PROMISES: dict[str, Phrase] = {
    "context": tr("A prediction depends on what it should, and on nothing else"),
    "loss": tr("The loss is what the labels imply"),
    "updates": tr("Every trainable tensor learns, once a step, alike on all replicas"),
    "resume": tr("A resumed run goes on where it stopped"),
    "format": tr("The model is trained on the text that it will be given"),
    "turns": tr("It learns its own turns, and only those"),
    "data": tr("The data is what you think it is"),
    "steadiness": tr("Nothing jumps without a cause"),
    "objective": tr("The preferences, rewards or classes give it something to learn"),
}


@dataclass(frozen=True)
class Category:
    name: str  # a key of PROMISES
    state: State
    confirmed: tuple[str, ...]  # the codes that passed by proof
    watched: tuple[str, ...]  # those that saw nothing wrong, or only made a note
    broken: tuple[str, ...]
    skipped: tuple[str, ...]
    options: tuple[str, ...]  # of the recorder, which would check more of it

    @property
    def title(self) -> Phrase:
        return PROMISES[self.name]

    def to_data(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "title": self.title.en,
            "state": self.state,
            "proven": list(self.confirmed),
            "watched": list(self.watched),
            "broken": list(self.broken),
            "skipped": list(self.skipped),
            "options": list(self.options),
        }
