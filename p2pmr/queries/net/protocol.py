"""The protocol version, which covers what protobuf does not: frames between peers, and encoded queries."""

VERSION = 2


def mismatch(theirs: int, who: str, us: str) -> str:
    """Return why the two versions cannot talk, or "" if they can."""
    if theirs == VERSION:
        return ""
    older = who if theirs < VERSION else us
    return f"{who} speaks protocol {theirs} and {us} speaks protocol {VERSION}; upgrade p2pmr on {older}"
