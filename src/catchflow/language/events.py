"""The limits on events."""

MAX_EVENT_BYTES = 256 * 1024
MAX_EVENTS = 10_000
# Of all the events that no step has taken yet: with an object store, and without one.
MAX_KEPT_BYTES, MAX_KEPT_INLINE_BYTES = 20 * 2**20, 2**20
