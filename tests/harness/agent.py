"""A client that keeps a conversation in one dialect, and sends back whatever it was given."""

import json

PNG = "iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}


class Agent:
    def __init__(self, dialect, tool_names):
        self.dialect, self.turns = dialect, []
        self._tools = [self._tool(name) for name in tool_names]

    def request(self, **fields):
        if self.dialect == "responses":
            own = {"input": self.turns, "instructions": "Be brief.", "store": False}
        elif self.dialect == "messages":
            own = {"messages": self.turns, "system": "Be brief.", "max_tokens": 100}
        else:
            own = {"messages": [{"role": "system", "content": "Be brief."}, *self.turns]}
        return own | {"tools": self._tools} | fields

    def say(self, text, with_image=False):
        parts = [self._text(text), *[self._image()] * with_image]
        last = self.turns[-1] if self.turns else {}
        if self.dialect == "messages" and last.get("role") == "user":
            last["content"] += parts
        else:
            self.turns.append({"role": "user", "content": parts})

    def hear(self, answer):
        """Returns the answer's text, and its calls as an id, a name and arguments each."""
        if self.dialect == "chat":
            self.turns.append(message := answer["choices"][0]["message"])
            calls = [call["function"] | call for call in message.get("tool_calls") or ()]
            return message["content"] or "", [_call(each, "id") for each in calls]
        if self.dialect == "messages":
            self.turns.append({"role": "assistant", "content": (blocks := answer["content"])})
            calls = [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"]
            return "".join(block.get("text", "") for block in blocks), calls
        self.turns += (items := answer["output"])
        texts = [part["text"] for item in items for part in item.get("content", ())]
        return "".join(texts), [_call(item, "call_id") for item in items if "call_id" in item]

    def give_results(self, results):
        """Each is a call's id, a text, and whether an image goes with it."""
        blocks = []
        for call_id, text, with_image in results:
            parts = [self._text(text), *[self._image()] * with_image]
            if self.dialect == "chat":
                self.turns.append({"role": "tool", "tool_call_id": call_id, "content": text})
            elif self.dialect == "responses":
                output = {"type": "function_call_output", "call_id": call_id, "output": parts}
                self.turns.append(output)
            else:
                blocks.append({"type": "tool_result", "tool_use_id": call_id, "content": parts})
        self.turns += [{"role": "user", "content": blocks}] if blocks else []

    def _tool(self, name):
        if self.dialect == "messages":
            return {"name": name, "input_schema": SCHEMA}
        function = {"name": name, "parameters": SCHEMA}
        return {"type": "function"} | (
            {"function": function} if self.dialect == "chat" else function
        )

    def _text(self, text):
        return {"type": "input_text" if self.dialect == "responses" else "text", "text": text}

    def _image(self):
        url, source = f"data:image/png;base64,{PNG}", {"type": "base64", "data": PNG}
        return {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "messages": {"type": "image", "source": source | {"media_type": "image/png"}},
            "responses": {"type": "input_image", "image_url": url},
        }[self.dialect]


def _call(call, id_field):
    return call[id_field], call["name"], json.loads(call["arguments"])
