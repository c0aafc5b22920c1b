name: uptime
description: Check some sites every five minutes, and say when one goes down and when it is back.
inputs:
  sites: {type: array, items: {type: string}}
triggers: [{every: 5m, input: {sites: ["https://www.example.com/"]}}]
steps:
  - for_each: "{{ input.sites }}"
    concurrency: 10
    steps:
      - {id: probe, http: {url: "{{ item }}"}, retry: {delays: [1s]}, on_error: continue}
      - {id: down_since, variable: {get: "down/{{ item }}", default: null}}
      - switch:
          - when: "{{ probe_error and not down_since }}"
            steps:
              - slack: {connection: team, text: "{{ item }} is down: {{ probe_error.message }}"}
              - variable: {set: "down/{{ item }}", value: "{{ now() }}"}
          - when: "{{ down_since and not probe_error }}"
            steps:
              - slack:
                  connection: team
                  text: "{{ item }} is back after {{ (now() | epoch - down_since | epoch) // 60 }} min."
              - variable: {delete: "down/{{ item }}"}
