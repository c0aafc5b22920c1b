# Start it with `catchflow serve`, then publish to the queue `documents`, with a message id:
#   {"input": {"title": "Invoice 1041", "text": "Total: 120 EUR"}, "submission": {"id": "1041"}}
# If the extractor fails, the submission halts and an alert goes to the queue `documents.halted`, which you declare.
# `catchflow resume ID` then goes on from that step, and does not file the document a second time.
name: document-intake
description: File a submitted document, extract its fields, and attach them to it.
inputs:
  title: {type: string, minLength: 1}
  text: {type: string}
triggers:
  - amqp: {connection: broker, queue: documents}
on_failure:
  notify:
    - amqp: {connection: broker, routing_key: documents.halted}
steps:
  - id: filed
    http: {connection: archive, method: POST, url: /documents, json: "{{ input }}"}
  - id: extracted
    http: {connection: extractor, method: POST, url: /extract, json: {text: "{{ input.text }}"}}
    retry: {max_attempts: 3, delays: [500ms, 2s]}
  - id: attached
    http:
      connection: archive
      method: PUT
      url: "/documents/{{ filed.body.id }}/fields"
      json: "{{ extracted.body }}"
output: {document: "{{ filed.body.id }}", fields: "{{ extracted.body }}"}
