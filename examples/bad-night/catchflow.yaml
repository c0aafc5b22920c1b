connections:
  billing: https://billing.example.com
on_failure:
  notify: [{slack: {url: "{{ secrets.SLACK_URL }}"}}]
  group: 10m
