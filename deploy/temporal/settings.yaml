# Temporal's dynamic configuration. At their defaults, the first three add about 50 ms to each step.
history.transferProcessorMaxPollRPS: [{value: 10000}]
history.timerProcessorMaxPollRPS: [{value: 10000}]
history.visibilityProcessorMaxPollRPS: [{value: 10000}]
# The console, the watcher and the gauges all list workflows.
frontend.namespaceRPS.visibility: [{value: 200}]
# Hands a step straight to the worker that scheduled it.
system.enableActivityEagerExecution: [{value: true}]
# The most that PostgreSQL's columns hold.
limit.maxIDLength: [{value: 255}]
