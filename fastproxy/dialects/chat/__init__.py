"""OpenAI's chat completions, through which every translation passes."""
