"""What had to be mended in one call."""

from unbraid.engine.slips import Slip


class Repairs:
    """Each slip, once, in the order in which they were met."""

    def __init__(self) -> None:
        self.notes: list[Slip] = []
        self.has_invalid_escape = False

    def note(self, mistake: Slip) -> None:
        if mistake not in self.notes:
            self.notes.append(mistake)

    def add(self, others: "Repairs") -> None:
        for mistake in others.notes:
            self.note(mistake)

    def clear(self) -> None:
        self.notes.clear()
        self.has_invalid_escape = False

    def note_invalid_escape(self) -> None:
        self.has_invalid_escape = True
