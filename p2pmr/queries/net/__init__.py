"""The only place that imports gRPC."""
