name: list-orders
description: Gather the orders from every page of the shop's API.
steps:
  - id: pages
    repeat:
      state: {cursor: null}
      next: {cursor: "{{ page.body.next }}"}
      until: "{{ page.body.next is empty }}"
    steps:
      - id: page
        http: {connection: shop, url: /orders, query: {cursor: "{{ state.cursor }}"}}
    output: "{{ page.body.orders }}"
output: "{{ pages.results | flatten }}"
