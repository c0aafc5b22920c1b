name: book-trip
description: Book a room and a car together, and give both back if the payment fails.
steps:
  - parallel:
      stay:
        - id: room
          http: {method: POST, connection: travel, url: /rooms}
          compensate:
            - http: {method: DELETE, connection: travel, url: "/rooms/{{ room.body.id }}"}
      drive:
        - id: car
          http: {method: POST, connection: travel, url: /cars}
          compensate:
            - http: {method: DELETE, connection: travel, url: "/cars/{{ car.body.id }}"}
  - id: pay
    http: {method: POST, connection: travel, url: /payments, json: ["{{ room.body.id }}", "{{ car.body.id }}"]}
finally:
  - log: "The booking has {{ run.status }}."
