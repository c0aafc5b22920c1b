# Temporal's dynamic configuration. At their defaults, the first three add about 50 ms to each step.
history.transferProcessorMaxPollRPS: [{value: 10000}]
history.timerProcessorMaxPollRPS: [{value: 10000}]
history.visibilityProcessorMaxPollRPS: [{value: 10000}]
# The console, the watcher and the gauges all list workflows.
frontend.namespaceRPS.visibility: [{value: 200}]
# Otherwise a worker that is stopping may drop a task on its way to it, and that write is then in doubt.
frontend.enableCancelWorkerPollsOnShutdown: [{value: true}]
# The most that PostgreSQL's columns hold.
limit.maxIDLength: [{value: 255}]
