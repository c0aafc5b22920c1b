"""How a step or a trigger reaches another system: connections, secrets, TLS and the policy on hosts."""
