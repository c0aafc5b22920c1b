"""The workflow's side of the steps that wait for others: approvals, events, and a slot."""
