"""What the caller of `p2pmr.map` and its workers share: the calls and their results."""
