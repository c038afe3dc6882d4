import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { field, form, select } from "../widgets.js";

export function dryRunForm(config, submit) {
  const rules = Object.values(config.frontend_models).flatMap((model) => model.rules ?? []);
  const classes = new Set([
    ...Object.keys(config.prompt_classes ?? {}),
    ...rules.flatMap((rule) => rule.class ?? []),
  ]);
  const tokens = (name, placeholder) => h("input", { name, type: "number", min: 0, placeholder });
  const tick = (name, label, checked) =>
    h("label.tick", h("input", { name, type: "checkbox", checked }), label);
  return form(
    "form.dry-run",
    submit,
    h(
      "div.whole",
      field(
        "Prompt",
        h("textarea", { name: "prompt", rows: 3, placeholder: "What a user would write" }),
      ),
    ),
    field(
      "Principal",
      select("principal", [["", "Anonymous"], ...Object.keys(config.principals ?? {})]),
    ),
    field("End user", h("input", { name: "end_user", placeholder: "None", autocapitalize: "off" })),
    h("div.whole", field("Class", select("class", [["", "As detected"], ...classes]))),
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
}

/** What is undefined is left out of the JSON, and so to the gateway. */
export function toQuestion(model, values) {
  const given = (name, convert = String) => (values[name] ? convert(values[name]) : undefined);
  return {
    model,
    request: given("prompt", (content) => ({ model, messages: [{ role: "user", content }] })),
    principal: given("principal"),
    end_user: values.end_user.trim() || undefined,
    class: given("class"),
    prompt_tokens: given("prompt_tokens", Number),
    max_tokens: given("max_tokens", Number),
    at: given("at", (time) => new Date(time).toISOString()),
    headers: given("headers", parseHeaders),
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
