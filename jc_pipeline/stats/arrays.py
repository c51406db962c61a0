"""Users' lists and arrays, checked."""

import numpy as np
from numpy.typing import ArrayLike

from jc_pipeline.stats.tally import Floats, Ints


def as_numbers(name: str, values: ArrayLike) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a list or array of numbers.") from None
    if numbers.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {numbers.shape}.")
    return numbers


def task_numbers(groups: ArrayLike | None, entries: int) -> Ints:
    """Task ids of any kind as numbers from 0. With none, each entry is a task."""
    if groups is None:
        return np.arange(entries)
    ids = np.asarray(groups)
    if ids.shape != (entries,):
        raise ValueError(f"groups must hold one task id for each of the {entries} entries, not the shape {ids.shape}.")
    if ids.dtype.kind in "iub":
        return np.unique(ids, return_inverse=True)[1]
    numbers: dict[object, int] = {}
    tasks = np.fromiter((numbers.setdefault(task, len(numbers)) for task in ids.tolist()), np.int64, entries)
    if any(task is None or task != task for task in numbers):
        raise ValueError("groups has a missing task id. Give every entry one.")
    return tasks
