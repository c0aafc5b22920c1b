"""The step kinds that the engine performs itself. Each is a function from a `Visit` to the step's output."""
