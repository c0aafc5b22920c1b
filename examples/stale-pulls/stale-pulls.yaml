name: stale-pulls
description: Each Monday, list the pull requests that nobody has touched for two weeks, by author.
inputs:
  owner: {type: string}
  repo: {type: string}
triggers: [{cron: "0 9 * * MON", input: {owner: example, repo: shop}}]
steps:
  - id: pages
    repeat:
      state: "/repos/{{ input.owner }}/{{ input.repo }}/pulls?per_page=100"
      next: "{{ page.links.next }}"
      until: "{{ page.links.next is not defined }}"
    steps: [{id: page, http: {connection: github, url: "{{ state }}"}}]
    output: "{{ page.body | rejectattr('draft') | selectattr('updated_at', '<', now() | shift('-2w')) }}"
  - {id: stale, set: "{{ pages.results | flatten }}"}
  - if: "{{ stale is empty }}"
    then: [{return: 0}]
  - slack:
      connection: team
      title: "{{ stale | length }} stale pull requests"
      text: |
        {% for author, pulls in stale | groupby('user.login') -%}
        {{ author }}
        {% for pull in pulls -%}
        • #{{ pull.number }} {{ pull.title }}, since {{ pull.updated_at | strftime('%d %b') }}
        {% endfor -%}
        {% endfor %}
output: "{{ stale | length }}"
