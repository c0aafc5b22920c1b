"""Answers of a language model, by the OpenAI-compatible chat protocol."""


def completion(text, finish_reason="stop", refusal=None):
    """One that has used 42 tokens."""
    message = {"role": "assistant", "content": text, "refusal": refusal}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42},
    }
