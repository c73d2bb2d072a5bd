"""How problems reach the log."""

import logging

from unbraid.events import Problem

_LOGGED_CHARACTERS = 2000


def log_problem(logger: logging.Logger, problem: Problem, with_text: bool) -> None:
    """Log one line. The model's text may be private, so it is left out unless asked for, and then escaped and cut."""
    level = logging.INFO if problem.kind == "repaired" else logging.WARNING
    call = "" if problem.index is None else f" in call {problem.index}"
    text = ""
    if with_text:
        more = len(problem.text) - _LOGGED_CHARACTERS
        text = f": {problem.text[:_LOGGED_CHARACTERS]!r}" + (f" and {more} more characters" if more > 0 else "")
    logger.log(level, "%s%s: %s%s", problem.kind, call, problem.message, text)
