"""An OpenAI-compatible endpoint, on vLLM or on transformers."""
