"""The features of a conversation from which the next tool is picked."""

import re
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from jc_pipeline.student.replies.turns import Turn, View, stem
from jc_pipeline.student.replies.values import shape

Hashes = NDArray[np.uint32]
_ODD = np.uint32(0x9E3779B1)


def hashed(features: Iterable[str]) -> Hashes:
    return np.array([xxh3_64_intdigest(text.encode(errors="replace")) >> 32 for text in features], np.uint32)


def crossed(features: Hashes, other: str) -> Hashes:
    """The features in the company of another."""
    return (features ^ (features >> np.uint32(15))) * _ODD + hashed([other])


def plain(token: str) -> str:
    """Anything with a digit or an address in it is known only by its shape."""
    return token if token.isalpha() or not re.search(r"[\d@]", token) else shape(token)


def words_of(turn: Turn) -> Hashes:
    if "words" not in turn.features:
        words = [plain(token) for token in turn.tokens[:60] + turn.tokens[60:][-60:]]
        turn.features["words"] = hashed(dict.fromkeys([*words, *map(" ".join, pairwise(words))]))
    return turn.features["words"]  # type: ignore[no-any-return]


def facts_of(turn: Turn) -> Hashes:
    """What a result states: its short fields and the lengths of its lists, or else its clauses."""
    if "facts" not in turn.features:
        if turn.body is None:
            facts = [" ".join(map(plain, part.split())) for part in re.split(r"[\n|;]|\. ", turn.text[:1000])[:30]]
        else:
            facts = [f"empty {not turn.body}"]
            for path, finds in list(turn.finds("leaf").items())[:60]:
                facts.append(f"{path} x{min(len(finds), 4)}")
                facts += [f"{path}={_state(found.value)}" for found in finds[:4]]
        turn.features["facts"] = hashed(dict.fromkeys(facts))
    return turn.features["facts"]  # type: ignore[no-any-return]


def _state(value: object) -> object:
    if type(value) is str:
        return value if len(value) < 24 and value.replace("_", "").replace(" ", "").isalpha() else ""
    return (value > 0) if isinstance(value, (int, float)) else value


def context_of(view: View) -> tuple[Hashes, NDArray[np.float32]]:
    """Features, and weights that keep a long text from drowning the rest."""
    last, user = view.turns[-1], view.asked[-1]
    steps = [turn.origin for turn in view.turns if not turn.call]
    fresh = steps[len(steps) - steps[::-1].index(user.origin) :]
    here = last.origin
    course = ["always", here, *(" ".join(steps[-size:]) for size in (2, 3)), f"{here} x{min(steps.count(here), 4)}"]
    course += [f"user turn {min(len(view.asked), 6)}", f"{here} in turn {min(len(view.asked), 4)}"]
    course += [f"step {min(len(fresh), 8)}", *_progress(view)]
    unused = {shape(word) for word in view.said if not word.isalpha() and len(word) > 4 and word not in view.spent}
    done = hashed(dict.fromkeys(steps))
    groups = [
        (hashed(course), 3.0),
        (crossed(done, "done"), 1.5),
        (crossed(hashed(sorted(unused)), "unused"), 1.5),
        (crossed(hashed(sorted(unused)), f"unused {here}"), 1.5),
        (crossed(done, here), 1.0),
        (crossed(hashed(dict.fromkeys(fresh)), "lately"), 1.0),
        (crossed(words_of(user), "user" if last is user else "earlier"), 2.0),
        (crossed(words_of(user), here), 1.5),
        (crossed(hashed(dict.fromkeys(shape(word) for word in user.tokens if not word.isalpha())), here), 1.5),
    ]
    if len(view.asked) > 2:
        groups.append((crossed(words_of(view.asked[1]), "opening"), 1.0))
    if last is not user:
        groups += [(crossed(facts_of(last), here), 2.0), (crossed(facts_of(last), "last"), 2.0)]
        if last.body is None:
            groups.append((crossed(words_of(last), "result"), 1.5))
    elif view.by_origin["assistant"]:
        groups.append((crossed(words_of(view.by_origin["assistant"][-1]), "assistant"), 1.0))
    latest = [turns[-1] for origin, turns in view.by_origin.items() if origin.startswith("result")]
    if latest:
        groups.append((np.concatenate([crossed(facts_of(turn), "known") for turn in latest[-12:]]), 2.0))
    weights = [np.full(len(group), weight / max(len(group), 1) ** 0.5, np.float32) for group, weight in groups]
    return np.concatenate([group for group, _ in groups]), np.concatenate(weights)


def _progress(view: View) -> list[str]:
    """Whether the list that is being walked has items left, and whether the last result is what the user named."""
    last = view.turns[-1]
    if not (view.calls and last.origin.startswith("result")):
        return []
    mine = {key for _, key in view.calls[-1].given}
    left = "none"
    for turn in [turn for turn in view.turns[:-1] if turn.origin != last.origin or len(mine) == 1][-24:]:
        if turn.call or turn.origin == "assistant":
            continue
        lists = turn.finds("leaf").values() if turn.body else [turn.finds("word").get("code", [])]
        for finds in lists:
            if len(finds) > 1 and any(found.value in mine for found in finds):
                left = f"{turn.origin} {min(sum(found.value not in view.used for found in finds), 2)}"
    echoes = [
        path
        for path, finds in last.finds("leaf").items()
        if any(_is_named(found.value, view) and found.value not in mine for found in finds[:20])
    ]
    asked_for = any(_is_named(key, view) for key in mine)
    return [
        f"left {left[-1]} {asked_for}",
        f"{last.origin} left {left}",
        f"{last.origin} left {left} {asked_for}",
        f"{last.origin} echoes {bool(echoes)}",
        *(f"echo {path}" for path in echoes),
        *(f"echo {path} left {left[-1]}" for path in echoes),
    ]


def _is_named(value: object, view: View) -> bool:
    return type(value) is str and len(value) > 3 and all(stem(word) in view.said for word in value.lower().split()[-1:])
