connections:
  team: "{{ secrets.SLACK_URL }}"
