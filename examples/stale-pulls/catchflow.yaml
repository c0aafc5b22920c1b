connections:
  github: {url: "{{ secrets.GITHUB_URL }}", auth: {bearer: "{{ secrets.GITHUB_TOKEN }}"}}
  team: "{{ secrets.SLACK_URL }}"
