"""What had to be mended in one call."""


class Repairs:
    """Plain words for each kind of mistake, once, in the order in which they were met."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, mistake: str) -> None:
        if mistake not in self.notes:
            self.notes.append(mistake)

    def add(self, others: "Repairs") -> None:
        for mistake in others.notes:
            self.note(mistake)

    def clear(self) -> None:
        self.notes.clear()
