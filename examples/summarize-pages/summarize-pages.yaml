# catchflow run summarize-pages.yaml --input '{"urls": ["https://example.com/"]}'
name: summarize-pages
description: Summarize web pages with a language model, and keep the results and the failures in two datasets.
inputs:
  urls: {type: array, items: {type: string}}
  model: {type: string, default: small}
  fallback_model: {type: string, default: large}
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
        llm: &question
          connection: llm
          model: "{{ input.model }}"
          system: |
            Summarize the user's page in two sentences. Use these notes where they help:
            {{ known.body.passages | join('\n') }}
          prompt: "{{ article.text[:20000] }}"
          schema: {type: object, required: [summary], properties: {summary: {type: string}}}
        cost: &tokens "{{ output.usage.total_tokens }}"
        on_error:
          # Where another model may do better. A refusal is left to stand, and fails the page.
          when:
            code: [rate_limited, quota_exhausted, prompt_too_long, cut_off, schema_mismatch, server_error, timeout]
          steps:
            - id: second
              llm: {<<: *question, model: "{{ input.fallback_model }}"}
              cost: *tokens
          fallback: "{{ second }}"
      - dataset:
          append: summaries
          rows: {url: "{{ item }}", title: "{{ article.title }}", summary: "{{ answer.value.summary }}"}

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
