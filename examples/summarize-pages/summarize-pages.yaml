# catchflow run summarize-pages.yaml --input '{"urls": ["https://example.com/"]}'
name: summarize-pages
description: Summarize web pages with a language model, and keep the results and the failures in two datasets.
inputs:
  urls: {type: array, items: {type: string}}
  model: {type: string, default: my-model}
steps:
  - id: pages
    for_each: "{{ input.urls }}"
    concurrency: 5
    on_item_error: continue
    steps:
      - id: page
        http: {url: "{{ item }}"}
      - id: article
        html: "{{ page }}"
      - id: known
        http: {connection: knowledge, url: search, query: {q: "{{ article.title or article.text[:200] }}"}}
      - id: answer
        http:
          connection: llm
          method: POST
          url: chat/completions
          json:
            model: "{{ input.model }}"
            messages:
              - role: system
                content: |
                  Summarize the user's page in two sentences. Use these notes where they help:
                  {{ known.body.passages | join('\n') }}
              - {role: user, content: "{{ article.text[:20000] }}"}
        timeout: 2m
        cost: "{{ output.body.usage.total_tokens }}"
        # A second completion harms nothing, so a request that got no answer may be sent again.
        retry: standard
      - dataset:
          append: summaries
          rows:
            url: "{{ item }}"
            title: "{{ article.title }}"
            summary: "{{ answer.body.choices[0].message.content }}"

  - id: failures
    script:
      with: {failures: "{{ pages.failures }}"}
      code: |
        [
            {"url": f["item"], "step": f["error"]["step"], "code": f["error"]["code"], "message": f["error"]["message"]}
            for f in failures
        ]
  - dataset: {append: failed-pages, rows: "{{ failures }}"}
output: {summarized: "{{ pages.successful }}", failed: "{{ pages.failed }}", tokens: "{{ pages.cost }}"}
