# The flows of benchmarks.features. Each does its work for `input.items`, with `calls` calls for each.
repeat:
  size: 200
  calls: 1
  steps:
    - repeat: {state: 0, next: "{{ page.body.next }}", until: "{{ page.body.next is none }}"}
      steps: [{id: page, http: {url: "{{ input.url }}/{{ state }}?pages={{ input.size }}"}}]
expect-and-switch:
  size: 200
  calls: 1
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps:
        - id: got
          http: {url: "{{ input.url }}/{{ item }}"}
          expect: ["{{ output.body.ok }}", {value: "{{ output.body }}", schema: {required: [id, path]}}]
        - switch: [{when: "{{ got.body.id % 3 == 0 }}", steps: [{set: a}]}, {steps: [{set: b}]}]
retried-group:
  size: 50
  calls: 4
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps:
        - retry: {max_attempts: 2, delays: [10ms], on: [server_error]}
          steps:
            - http: {method: POST, url: "{{ input.url }}/{{ item }}"}
            - {http: {url: "{{ input.url }}/{{ item }}?flake=1"}, retry: none}
checked-writes:
  size: 200
  calls: 1
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps:
        - http: {method: POST, url: "{{ input.url }}/{{ item }}", json: {id: "{{ uuid() }}"}}
          in_doubt: {steps: [{id: found, http: {url: "{{ input.url }}/0"}}], happened: "{{ found.body.ok }}"}
filters:
  size: 500
  calls: 0
  steps:
    - for_each: "{{ input.items }}"
      steps:
        - set:
            day: "{{ now() | in_zone('Europe/Berlin') | shift(item ~ 'd') | strftime('%d.%m.%Y') }}"
            code: "{{ ('order A-' ~ item) | regex_search('A-([0-9]+)') }}"
            total: "{{ ('1.234,' ~ item) | number(decimal=',') | fixed(2) }}"
            feed: "{{ ('<a><b>' ~ item ~ '</b></a>') | fromxml }}"
variables:
  size: 10
  calls: 0
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps: [{variable: {set: "mark-{{ item }}", value: "{{ run.id }}"}}, {variable: {get: "mark-{{ item }}"}}]
llm:
  size: 20
  calls: 1
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps: [{llm: {connection: ai, model: small, prompt: "Where is {{ item }}?", schema: {required: [city]}}}]
temporal:
  size: 10
  calls: 1
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps: [{temporal: {activity: request, task_queue: baseline, args: [POST, "{{ input.url }}/{{ item }}"]}}]
per-step:
  size: 10
  calls: 1
  activities: per_step
  steps:
    - for_each: "{{ input.items }}"
      concurrency: 20
      steps: [{http: {method: POST, url: "{{ input.url }}/{{ item }}"}}]
