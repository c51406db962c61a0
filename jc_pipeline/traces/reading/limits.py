"""The stated limits on exports, beside those on any JSON record. docs/traces.md repeats them."""

FREE_EXPANSION_BYTES = 256 * 2**20
MAX_EXPANSION = 500
MAX_LOG_BYTES = 2**28  # of a file that is read as a whole
MAX_ARCHIVE_DEPTH = 3
MAX_LISTED_PROBLEMS = 10_000

TOO_COMPRESSED = (
    f"it expands to over {FREE_EXPANSION_BYTES >> 20} MB and over {MAX_EXPANSION} times its size, which is the limit. "
    "If it is genuine, decompress it first."
)


class Refused(Exception):
    """A whole file is turned away. The message gives the cause and the next step."""
