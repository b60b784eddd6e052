"""The network layer: the RPCs, and the links between peers. No other package imports gRPC."""
