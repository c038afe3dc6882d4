"""Replaces email addresses in prompts, and in plain answers.

fastproxy serve -c fastproxy.yaml --hooks examples/redaction.py

hooks:
  - {use: RedactEmails, with: {replacement: "[email]"}}
"""

import re

from fastproxy.hooks import Hook, Request, Response, Text

# Each part is bounded, or a long word would take quadratic time on the event loop.
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}")


class RedactEmails(Hook):
    def __init__(self, replacement: str = "[email]") -> None:
        self.replacement = replacement

    async def on_request(self, request: Request) -> None:
        self.redact(request.texts())

    async def on_response(self, request: Request, response: Response) -> None:
        self.redact(response.texts())

    def redact(self, texts: list[Text]) -> None:
        for text in texts:
            if "@" in text.value:
                text.value = EMAIL.sub(lambda _: self.replacement, text.value)
