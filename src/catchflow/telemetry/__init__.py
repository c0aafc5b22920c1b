"""Metrics, logs and traces. Each is an `Observer`, and a worker without any does no work for them."""
