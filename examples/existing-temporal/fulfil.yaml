name: fulfil
description: Prices and ships an order with the team's own activity and workflow, in shipping.py.
inputs:
  id: {type: string}
  country: {type: string}
steps:
  - id: price
    temporal: {activity: quote, task_queue: shipping, args: ["{{ input.country }}"]}
  - id: parcel
    temporal: {workflow: ShipOrder, task_queue: shipping, args: ["{{ input }}"]}
    on_error:
      - {when: {code: NoCourier}, fallback: {tracking: null}}
output: {cents: "{{ price }}", tracking: "{{ parcel.tracking }}"}
