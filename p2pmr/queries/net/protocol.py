"""The version of all that is not plain protobuf: frames between peers, and the query in `Run`."""

VERSION = 2


def mismatch(theirs: int, who: str, us: str) -> str:
    """Why the two cannot talk, or nothing."""
    if theirs == VERSION:
        return ""
    older = who if theirs < VERSION else us
    return f"{who} speaks protocol {theirs} and {us} speaks protocol {VERSION}; upgrade p2pmr on {older}"
