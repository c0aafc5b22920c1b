"""Commands for what a project's runs share: guardrails, schedules, variables and the store."""
