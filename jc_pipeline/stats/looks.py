"""How a study's allowed error is spent over its life. The shares of all its looks sum to 1."""

GROWTH = 1.25  # more tasks are worth another look once there are this many times as many

_FIRST = 0.75


def share_of_look(number: int) -> float:
    """Most studies are judged once, so the first look has most. Later ones have more data to make up for less."""
    return _FIRST if number == 1 else 2 * (1 - _FIRST) / (number * (number + 1))
