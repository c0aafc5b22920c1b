connections:
  mail: {url: "{{ secrets.SMTP_URL }}", from: flows@example.com}
on_failure:
  notify:
    - slack: {url: "{{ secrets.SLACK_URL }}"}
    - discord: {url: "{{ secrets.DISCORD_URL }}"}
  after: 2
  group: 10m
  on_recovery: true
