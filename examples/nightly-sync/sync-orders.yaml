name: sync-orders
description: Copy the orders that have changed since the last good run. Bad rows become dead letters.
triggers: [{cron: "0 2 * * *", timezone: Europe/Berlin}]
concurrency: {limit: 1}
steps:
  - id: since
    variable:
      get: orders-watermark
      default: "{{ run.started_at | in_zone('Europe/Berlin') | shift('-1d') | start_of('day') }}"
  - id: pages
    repeat:
      state: {cursor: null}
      next: {cursor: "{{ page.body.next }}"}
      until: "{{ page.body.next is empty }}"
    steps:
      - id: page
        http: {connection: shop, url: /orders, query: {since: "{{ since }}", cursor: "{{ state.cursor }}"}}
      - id: rows
        for_each: "{{ page.body.orders }}"
        concurrency: 10
        on_item_error: dead_letter
        steps:
          - id: copy
            http: {method: PUT, connection: erp, url: "/orders/{{ item.id }}", json: "{{ item }}"}
            # An outage is no bad row. It stops the run, which can be resumed in this page.
            on_error: {when: "{{ error.status not in [400, 422] }}", then: abort}
    output: "{{ rows.successful }}"
  # The run's start and not its end, so that the next run gets what changed meanwhile.
  - variable: {set: orders-watermark, value: "{{ run.started_at }}"}
output: {since: "{{ since }}", copied: "{{ pages.results | sum }}"}
