"""The HTTP API. The console adds its pages to the same app, under the same access rules."""
