"""Lines that the log needs once, although every request of an agent would give them again."""

import logging

MOST_NOTICES_OF_A_REQUEST = 100
_MOST_NOTICES = 1000
"""Some name a request's tool or type, so that clients could make any number of them."""


class NoticeLog:
    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._logged: set[str] = set()

    def add(self, *notices: str) -> None:
        for notice in notices:
            if notice not in self._logged and len(self._logged) < _MOST_NOTICES:
                self._logged.add(notice)
                self._logger.warning("%s", notice)
