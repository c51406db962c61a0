"""How a study's allowed error is spent over its life. The shares of all its looks sum to 1."""

GROWTH = 1.25  # more tasks are worth another look once there are this many times as many
GATE_TASKS = 300  # with fewer, a gate has too little to learn from and to be judged on
GATE_SPENDS = 0.9  # of what is set aside for it, on each look. The rest is for a refit that comes between two looks

_FIRST = 0.75


def share_of_look(number: int) -> float:
    """Most studies are judged once, so the first look has most. Later ones have more data to make up for less."""
    return _FIRST if number == 1 else 2 * (1 - _FIRST) / (number * (number + 1))


def share_for_gate(has_probabilities: bool) -> float:
    """The part of a candidate's look that is set aside for its gate, whether or not one is then fitted."""
    return 0.15 if has_probabilities else 0.8
