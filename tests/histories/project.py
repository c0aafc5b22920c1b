"""The project whose runs are recorded."""

SETTINGS = """
on_failure: {notify: [{http: {url: $URL/alerts}}]}
defaults: {timeout: 20s}
credits: {limit: 1000, period: ever}
modules: [steps.py]
watch: [{task_queue: shipping, stuck_after_attempts: 2}]
connections:
  shop: {url: $URL, circuit: {failures: 2, reset_after: 1h}, rate_limit: 100/s}
  ai: {url: $URL/v1}
  db: sqlite:///shop.db
  mail: {url: "smtp://$CLOSED", from: flows@example.com}
  broker: {url: "amqp://$CLOSED"}
  partner: {url: "ftp://$CLOSED"}
"""
STEPS = """
from catchflow import step

@step
def double(n: int) -> int:
    return 2 * n
"""
POST = "http: {method: POST, url: $URL/write}"
UNDONE = f"{POST}, compensate: [{{http: {{method: DELETE, url: $URL/write}}}}]"
ITEM = "{http: {method: POST, url: '$URL/items/{{ item }}'}, retry: {delays: 1ms}}"
FLOWS = {
    "basics": f"""
        inputs: {{n: {{type: integer, default: 2}}}}
        timeout: 1h
        messages: {{not_found: "Nothing at {{{{ error.step }}}}"}}
        steps:
          - {{id: a, http: {{url: $URL/a}}}}
          - {{id: b, http: {{url: "$URL/b?a={{{{ a.status }}}}"}}}}
          - {{id: c, http: {{url: $URL/c}}}}
          - {{id: twice, set: "{{{{ input.n * 2 }}}}"}}
          - {{if: "{{{{ twice > 3 }}}}", then: [{{log: large}}], else: [{{fail: small}}]}}
          - validate: {{value: "{{{{ twice }}}}", schema: {{type: integer}}}}
          - wait: 10ms
          - {{http: {{url: $URL/slow}}}}
          - {{http: {{url: $URL/flaky}}, retry: {{delays: [5ms, 9ms], jitter: true}}}}
          - {{http: {{url: $URL/missing}}, on_error: {{when: {{status: 404}}, steps: [{{{POST}}}], goto: last}}}}
          - fail: skipped
          - {{id: last, http: {{url: $URL/missing}}, on_error: {{fallback: 1}}}}
          - parallel: {{left: [{{{POST}}}], right: [{{wait: 5ms}}, {{http: {{url: $URL/a}}}}]}}
        finally: [{{{POST}}}]
        """,
    "large": "steps: [{id: a, http: {url: $URL/large}}, {http: {method: POST, url: $URL/write, json: '{{ a.body }}'}}]\n"
    "output: '{{ a.body.text * 4 }}'",
    "small-loop": f"steps: [{{for_each: [1, 2, bad], concurrency: 2, on_item_error: continue, steps: [{ITEM}]}}]",
    "batches": f'steps: [{{for_each: \'{{{{ range(12) + ["bad", "flaky"] }}}}\', concurrency: 3, on_item_error: continue, steps: [{ITEM}]}}]',
    "long-loop": "steps: [{for_each: '{{ range(4002) }}', concurrency: 2, output: null, steps: [{if: '{{ item % 1000 == 0 }}', "
    f"then: [{{{POST}}}]}}]}}]\noutput: null",
    "letters": f"steps: [{{for_each: [1, bad, bad, bad], on_item_error: dead_letter, steps: [{ITEM}]}}]",
    "budget": f"error_budget: {{max_errors: 1}}\nsteps: [{{for_each: [bad, bad, 1], on_item_error: continue, steps: [{ITEM}]}}]",
    "undone": f"steps: [{{{UNDONE}}}, {{for_each: '{{{{ range(11) }}}}', steps: [{{{UNDONE}}}]}}, {{flow: mended}}]\n"
    f"finally: [{{{POST}}}]",
    "mended": f"on_failure: handler\nsteps: [{{{POST}}}, {{http: {{method: POST, url: $URL/mended}}}}]",
    "handler": f"roles: [on_error]\nsteps: [{{{POST}}}]",
    "child": f"steps: [{{{POST}}}]",
    "subflows": "steps: [{flow: child}, {flow: {name: child, wait: false}}]",
    "approval": f"steps: [{{approval: Go on, timeout: 1h}}, {{{POST}}}]",
    "expired": "steps: [{approval: Go on, timeout: 10ms}]",
    "waiting": f"concurrency: {{limit: 5}}\nsteps: [{{{UNDONE}}}, {{id: nap, wait: 1000d}}]\nfinally: [{{{POST}}}]",
    "timed-out": "timeout: 200ms\npause_after: 1\nsteps: [{wait: 1h}]",
    "chain": f"""
        steps:
          - {{{UNDONE}}}
          - {{log: between}}
          - {{http: {{method: POST, url: $URL/slow}}}}
          - {{http: {{method: POST, url: $URL/chained}}, retry: {{delays: 1ms}}}}
          - {{{POST}}}
          - {{http: {{url: $URL/a}}}}
          - {{http: {{method: POST, url: "$URL/{{{{ input.last }}}}"}}, timeout: 2m}}
        """,
    "in-doubt": "steps: [{http: {method: POST, url: $URL/dropped}}]",
    "guarded": "steps: [{http: {connection: shop, url: guarded}, cost: 1, retry: none, on_error: {cached: 1h}}]",
    "one-at-a-time": "concurrency: {limit: 1}\nsteps: [{http: {url: $URL/gate}, timeout: 2m}]",
    "grouped": "on_failure: {after: 2, group: 3s, on_recovery: true}\nsteps: [{if: '{{ input.fails }}', then: [{fail: x}]}]",
    "slow-alert": "on_failure: {notify: [{http: {url: $URL/slow}}]}\nsteps: [{fail: x}]",
    "retried-alert": "on_failure: {notify: [{http: {url: $URL/busy}}]}\nsteps: [{fail: x}]",
    "undelivered": "on_failure: {notify: [{http: {url: $URL/missing}, retry: none}]}\nsteps: [{fail: x}]",
    "control": f"""
        steps:
          - {{id: made, set: "{{{{ [now(), uuid()] }}}}"}}
          - {{steps: [{{{UNDONE}}}, {{http: {{url: $URL/restarted}}, retry: none}}], retry: {{delays: 1ms}}, timeout: 1h}}
          - {{http: {{url: $URL/a}}, expect: "{{{{ output.status == 201 }}}}", retry: none, on_error: continue}}
          - switch: [{{when: "{{{{ false }}}}", steps: [{{fail: x}}]}}, {{steps: [{{log: otherwise}}]}}]
          - {{repeat: {{until: "{{{{ index == 1 }}}}", every: 10ms}}, steps: [{{{POST}}}]}}
          - {{id: rounds, repeat: {{until: "{{{{ index == 510 }}}}"}}, steps: [{{set: "{{{{ index }}}}"}}]}}
          - wait: {{until: "{{{{ made[0] }}}}"}}
          - return: "{{{{ rounds.results | sum }}}}"
        """,
    "kinds": """
        steps:
          - {id: page, attachment: {body: "<title>Teas</title>", name: teas.html}}
          - file: {write: teas.html, attachment: "{{ page }}"}
          - html: "<title>Teas</title>"
          - dataset: {append: teas, rows: [{name: Sencha}]}
          - script: {with: {n: 2}, code: n + 1}
          - call: {name: double, with: {n: 2}}
          - sql: {connection: db, execute: "create table teas (name text)"}
          - llm: {connection: ai, model: small, prompt: Hello}
          - slack: {url: $URL/write, text: Hello}
          - discord: {url: $URL/write, text: Hello}
        """,
    # Their connections are refused, so that the recorder needs none of these servers.
    "unreachable": """
        defaults: {retry: none}
        steps:
          - {email: {connection: mail, to: ops@example.com, subject: Hello, body: Hello}, on_error: continue}
          - {amqp: {connection: broker, routing_key: teas, json: 1}, on_error: continue}
          - {ftp: {connection: partner, put: teas.txt, body: Sencha}, on_error: continue}
        """,
    "moved": "activities: per_step\noutput: null\n"
    "steps: [{for_each: '{{ range(2500) }}', concurrency: 100, output: null, steps: [{http: {url: $URL/a}}]}]",
    "checked": """
        steps:
          - http: {method: POST, url: $URL/dropped}
            in_doubt: {after: 10ms, steps: [{id: found, http: {url: $URL/a}}], happened: "{{ found.status == 200 }}"}
        """,
    "corrected": f"""
        inputs: {{path: {{type: string, default: missing}}}}
        steps: [{{{POST}}}, {{id: read, http: {{url: "$URL/{{{{ input.path }}}}"}}}}, {{{POST}}}]
        """,
    "abandoned": "steps: [{flow: child}, {http: {url: $URL/large}}, {fail: {code: '{{ input.code }}', message: x}}]",
    "retrying": "steps: [{http: {url: $URL/down}, retry: {max_attempts: 2, delays: 1000d}}]",
    "retrying-group": "steps: [{steps: [{http: {url: $URL/down}, retry: none}], retry: {max_attempts: 2, delays: 1000d}}]",
    "retrying-per-step": "activities: per_step\nsteps: [{http: {url: $URL/down}, retry: {max_attempts: 2, delays: 1000d}}]",
    "events": """
        steps:
          - http: {method: POST, url: $URL/write, json: "{{ callback_url('done') }}"}
          - {wait_for: {event: late}, timeout: 10ms, on_error: {fallback: null}}
          - {id: result, wait_for: {event: done, schema: {type: object}}}
          - {id: check, validate: {value: "{{ result }}", schema: {required: [total]}}}
          - wait_for: {event: more}
        """,
    "form": "steps: [{approval: {message: Check it, fields: {total: {type: number, default: 1}}}}]",
    "variables": "steps: [{variable: {set: mark, value: 7, ttl: 1000d}}, {variable: {get: mark}}]",
    "silent": "on_failure: {overdue_after: 1s, on_recovery: true}\nsteps: [{set: 1}]",
    "calls": """
        steps:
          - temporal: {activity: call, task_queue: shipping, args: [$URL/a]}
          - temporal: {workflow: Echo, task_queue: shipping, id: echo, args: [1]}
          - temporal: {workflow: Echo, task_queue: shipping, id: echo, args: [2]}
          - {temporal: {workflow: Ship, task_queue: shipping, args: [$URL/missing]}, on_error: continue}
        """,
    "holds": "steps: [{temporal: {workflow: Hold, task_queue: shipping, args: [$URL/held]}}]",
}
