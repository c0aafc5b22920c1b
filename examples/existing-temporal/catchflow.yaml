# Any workflow on `shipping` that fails or is stuck now alerts, and shows in `catchflow incidents`.
watch: [{task_queue: shipping}]
connections:
  slack: "{{ secrets.SLACK_URL }}"
on_failure:
  notify: [{slack: {connection: slack}}]
