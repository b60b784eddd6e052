"""What the caller of `p2pmr.map` and its workers share: the calls, their pickles and their results."""
