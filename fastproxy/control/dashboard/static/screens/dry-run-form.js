import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { chosenIn, field, form, offer, select } from "../widgets.js";

export function dryRunForm(submit) {
  const [principals, classes] = [select("principal", []), select("class", [])];

  function follow(config) {
    const pairs = (names) => [...new Set(names)].map((name) => [name, name]);
    const rules = Object.values(config.frontend_models ?? {}).flatMap((each) => each.rules ?? []);
    const named = [
      ...Object.keys(config.prompt_classes ?? {}),
      ...rules.flatMap((rule) => rule.class ?? []),
    ];
    const callers = [...pairs(Object.keys(config.principals ?? {})), ["", "Anonymous"]];
    offer(principals, callers, chosenIn(principals) ?? callers[0][0]);
    offer(classes, [["", "As detected"], ...pairs(named)], chosenIn(classes) ?? "");
  }

  const tokens = (name, placeholder) => h("input", { name, type: "number", min: 0, placeholder });
  const tick = (name, label, checked) =>
    h("label.tick", h("input", { name, type: "checkbox", checked }), label);
  const node = form(
    "form.dry-run",
    submit,
    h(
      "div.whole",
      field(
        "Prompt",
        h("textarea", { name: "prompt", rows: 3, placeholder: "What a user would write" }),
      ),
    ),
    field("Principal", principals),
    field("End user", h("input", { name: "end_user", placeholder: "None", autocapitalize: "off" })),
    field("Class", classes),
    field("Pin", h("input", { name: "pin", placeholder: "No model", autocapitalize: "off" })),
    field("Prompt tokens", tokens("prompt_tokens", "As counted")),
    field("Max tokens", tokens("max_tokens", "Not set")),
    h("div.whole", field("Time", h("input", { name: "at", type: "datetime-local" }))),
    h(
      "div.whole",
      field(
        "Headers",
        h("textarea", {
          name: "headers",
          rows: 2,
          placeholder: "name: value",
          spellcheck: "false",
        }),
      ),
    ),
    tick("stream", "Stream", false),
    tick("live", "Use live load", true),
    h("button.primary.whole", "Dry run"),
  );
  return { node, follow };
}

/** What is undefined is left out of the JSON, and so to the gateway. */
export function toQuestion(model, values) {
  const given = (name, convert = String) => (values[name] ? convert(values[name]) : undefined);
  const pin = values.pin.trim() && { "x-fastproxy-model": encodeURIComponent(values.pin.trim()) };
  return {
    model,
    request: { model, messages: [{ role: "user", content: values.prompt }] },
    principal: given("principal"),
    keyless: !values.principal,
    end_user: values.end_user.trim() || undefined,
    class: given("class"),
    prompt_tokens: given("prompt_tokens", Number),
    max_tokens: given("max_tokens", Number),
    at: given("at", (time) => new Date(time).toISOString()),
    headers: { ...parseHeaders(values.headers), ...pin },
    stream: "stream" in values,
    live: "live" in values,
  };
}

function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = line.trim().match(/^([^:\s]+)\s*:\s*(.*)$/) ?? [];
      if (!name) throw new ApiError(400, `Headers: write "${line.trim()}" as name: value.`);
      return [name, value];
    }),
  );
}
