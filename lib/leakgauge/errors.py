"""The errors that a user can put right."""

from collections.abc import Mapping


class InputError(ValueError):
    """Bad input, options or set-up. A job prints the message alone and exits with code 2."""


def require(conditions: Mapping[str, bool]) -> None:
    """Raise one error that lists the message of every condition that does not hold."""
    broken = [message for message, holds in conditions.items() if not holds]
    if broken:
        raise InputError("; ".join(broken))
