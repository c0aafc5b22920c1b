name: hello
description: Greet someone.
inputs:
  name: {type: string, default: world}
steps:
  - if: "{{ input.name == 'nobody' }}"
    then:
      - id: refuse
        fail: {code: no_name, message: There is nobody to greet., suggestion: Give another name.}
  - id: greeting
    set: "Hello, {{ input.name }}!"
  # - id: send
  #   http: {method: POST, connection: shop, url: /greetings, json: {text: "{{ greeting }}"}}
  #   retry: {max_attempts: 4, delays: [2s, 5s, 10s]}
output: "{{ greeting }}"
