# Set CATCHFLOW_SECRET_LLM_KEY in the worker's environment.
connections:
  # Any endpoint with OpenAI's chat completions API.
  llm:
    url: https://llm.example.com/v1
    auth: {bearer: "{{ secrets.LLM_KEY }}"}
  # Answers GET /search?q=... with {"passages": ["...", ...]}.
  knowledge: https://knowledge.example.com
