"""The `amqp` step."""
