"""An OpenAI-compatible endpoint around an existing engine."""
