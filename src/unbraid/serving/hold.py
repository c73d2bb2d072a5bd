"""The `hold` setting of the servers."""

DEFAULT_HOLD = 256
"""The wire cannot withdraw a call. This keeps a short broken call from the client, and lets a long file stream."""


def parse_hold(text: str) -> int | None:
    """A `hold` as an operator writes it: a number of characters, or `none` for whole calls only."""
    word = text.strip().lower()
    if word == "none":
        return None
    if not (word.isascii() and word.isdigit()):
        raise ValueError(f"hold must be a number of characters or 'none', not {text!r}")
    return int(word)
