"""The log. With none set up it goes to stderr, which may be the terminal that an approver reads."""

from __future__ import annotations

from toolsdk._data.secrets import mask
from toolsdk._data.visible import safe


def log(message: str, *values: object, error: BaseException | None = None, known: tuple[str, ...] = ()) -> None:
    """A warning, with the traceback of `error`. `known` are the secrets that it or the `values` may quote."""
    import logging
    import traceback

    logger = logging.getLogger("toolsdk")
    if not logger.isEnabledFor(logging.WARNING):
        return
    masked = tuple(each if isinstance(each, int) else mask(str(each), known) for each in values)
    record = logger.makeRecord(logger.name, logging.WARNING, __file__, 0, message, masked, None)
    if error is not None:
        parts = traceback.format_exception(error)
        record.exc_text = "".join(_readable(mask(part, known)) for part in parts).rstrip("\n")
        # Some handlers format the exception themselves, so they get a stand-in if anything had to be changed.
        is_unchanged = record.exc_text == "".join(parts).rstrip("\n")
        record.exc_info = type(error), error if is_unchanged else Exception(record.exc_text), error.__traceback__
    logger.handle(record)


def _readable(part: str) -> str:
    """A message's further lines are marked, so that none can pose as a prompt."""
    is_message = not part[:1].isspace()
    return ("\n| " if is_message else "\n").join(map(safe, part.removesuffix("\n").split("\n"))) + "\n"
