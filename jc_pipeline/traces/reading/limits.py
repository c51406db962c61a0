"""The stated limits on input. docs/traces.md repeats them."""

MAX_RECORD_BYTES = 32 * 2**20
FREE_EXPANSION_BYTES = 256 * 2**20
MAX_EXPANSION = 500
MAX_ARCHIVE_DEPTH = 3
MAX_LISTED_PROBLEMS = 10_000

TOO_LARGE = f"the record is over the limit of {MAX_RECORD_BYTES >> 20} MB"
TOO_DEEP = "the record is nested too deeply (the limit is a little under 1,000 levels)"
TOO_COMPRESSED = (
    f"it expands to over {FREE_EXPANSION_BYTES >> 20} MB and over {MAX_EXPANSION} times its size, which is the limit. "
    "If it is genuine, decompress it first."
)


class Refused(Exception):
    """A whole file is turned away. The message gives the cause and the next step."""
