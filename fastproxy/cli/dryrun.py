"""`fastproxy dry-run`."""

from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from fastproxy.cli.admin import Admin
from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption, option
from fastproxy.cli.output import print_json
from fastproxy.errors import OperatorError


def dry_run(
    model: str,
    principal: Annotated[str | None, option("--principal", "Who is calling.")] = None,
    end_user: Annotated[str | None, option("--end-user", "For whom.")] = None,
    role: Annotated[list[str] | None, option("--role", "Roles to assume. Repeatable.")] = None,
    prompt: Annotated[str | None, option("--prompt", "The user's message.")] = None,
    request: Annotated[
        Path | None, option("--request", "A file with a whole request body.")
    ] = None,
    prompt_tokens: Annotated[
        int | None, option("--prompt-tokens", "Instead of an estimate.")
    ] = None,
    max_tokens: Annotated[int | None, option("--max-tokens", "The output cap.")] = None,
    stream: Annotated[bool, option("--stream", "As a streamed request.")] = False,
    header: Annotated[list[str] | None, option("--header", "Repeatable.", metavar="K=V")] = None,
    class_: Annotated[str | None, option("--class", "A task type or prompt class.")] = None,
    at: Annotated[str | None, option("--at", "A time such as 2030-01-31T22:00:00Z.")] = None,
    candidate: Annotated[bool, option("--candidate", "Ask a running rollout's new side.")] = False,
    idle: Annotated[bool, option("--idle", "Treat every backend as healthy and idle.")] = False,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """Show where a request would go, and why. Nothing is sent."""
    question = {
        "model": model,
        "principal": principal,
        "roles": role or None,
        "prompt_tokens": prompt_tokens,
        "max_tokens": max_tokens,
        "stream": stream or None,
        "headers": dict(map(_header, header or ())),
        "class": class_,
        "at": at,
        "request": _request(prompt, request),
        "live": not idle,
    }
    question |= {k: v for k, v in (("end_user", end_user), ("candidate", candidate)) if v}
    answer = Admin(data_dir, url).call("POST", "/admin/routing/dry-run", question)
    if json:
        print_json(answer)
    else:
        _print_decision(answer)


def _header(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise OperatorError("--header must be NAME=VALUE")
    return name.strip(), value.strip()


def _request(prompt: str | None, file: Path | None) -> Any:
    if file is None:
        return None if prompt is None else {"messages": [{"role": "user", "content": prompt}]}
    if prompt is not None:
        raise OperatorError("choose one of --prompt and --request")
    try:
        return orjson.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OperatorError(f"can't read {file}: {error.strerror}") from None
    except ValueError as error:
        raise OperatorError(f"{file} is not JSON in UTF-8: {error}") from None


def _print_decision(answer: dict[str, Any]) -> None:
    for step in answer["trace"]:
        if step["step"] == "rule":
            verdict = typer.style("matches", fg="green") if step["matched"] else "fails"
            typer.echo(
                f"{step['frontend_model']} rule {step['rule_index']} {verdict}: {step['reason']}"
            )
            if step["note"]:
                typer.secho(f"  ({step['note']})", dim=True)
        elif step["step"] in ("fallback", "pool", "auto"):
            typer.echo(
                f"{step.get('frontend_model') or step.get('pool', 'auto')}: {step['reason']}"
            )
        elif step["step"] == "candidate":
            typer.echo(f"{step['model']} (tier {step['tier']}): {step['reason']}")
        else:
            typer.echo(f"{step['model']} is {step['step'].replace('_', ' ')}: {step['reason']}")
    chain = [f"{model} ({', '.join(answer['backends'][model])})" for model in answer["chain"]]
    denied, cost = answer["denied"], answer["request_cost_micros"]
    hooks = ", ".join(hook["use"] for hook in answer.get("hooks", ()))
    summary = {
        "Hooks": hooks and f"{hooks} (not run here, and may change all that follows)",
        "Route": answer["route"],
        "Chain": " > ".join(chain),
        "Denied": denied and typer.style(f"{denied['status']} {denied['message']}", fg="red"),
        "Class": answer["class"],
        "Tag": answer["tag"],
        "Cost": cost is not None and f"${cost / 1e6:.6f} at the cheapest model in reach",
    }
    if answer["trace"]:
        typer.echo()
    for label, value in summary.items():
        if value:
            typer.echo(f"{label + ':':<8}{value}")
    for assumption in answer.get("assumptions", ()):
        typer.secho(f"Assumed: {assumption}", dim=True)
    for model, backends in answer.get("placement", {}).items():
        lines = [_placement_line(each) for each in backends if each["waiting_tokens"] is not None]
        if lines:
            typer.echo("\n".join([f"\n{model}:", *lines]))


def _placement_line(backend: dict[str, Any]) -> str:
    name = " at ".join(filter(None, (backend["provider"], backend["endpoint_address"])))
    cached, slowness = backend["cached_tokens"], backend["slowness"]
    facts = [
        cached is not None and f"holds about {cached:,} of the prompt's tokens",
        f"{backend['waiting_tokens']:,} tokens waiting",
        f"load {backend['load']}",
        slowness != 1 and f"takes {slowness:g} times the usual time",
    ]
    return f"  {name}: {', '.join(fact for fact in facts if fact)}"
