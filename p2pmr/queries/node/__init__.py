"""Every decision of a peer, as `(state, event) -> (state, effects)`.

Nothing here has a socket, a clock, a thread or randomness. The real peer and the simulator drive it.
"""
