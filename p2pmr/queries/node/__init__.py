"""The protocols of membership and of queries, as a pure function `(state, event) -> (state, effects)`.

Nothing here has a socket, a clock, a thread or randomness, so the real peer and the simulator run the same
code. The rest of a peer's protocol is in `peer`, and is not simulated.
"""
