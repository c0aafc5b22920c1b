"""How Catchflow reaches Temporal: connections, payloads, the object store and the embedded server."""
