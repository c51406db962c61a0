"""A saved student's files, which can be told without loading numpy."""

from pathlib import Path

REPLY_FILES = ("replies.json", "replies.npz")


def writes_replies(folder: Path) -> bool:
    return (folder / REPLY_FILES[0]).exists()
