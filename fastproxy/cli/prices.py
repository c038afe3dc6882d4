"""`fastproxy prices`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer

from fastproxy.cli.options import DataDirOption, JsonOption, UrlOption
from fastproxy.cli.output import print_json, print_table
from fastproxy.cli.target import target
from fastproxy.config.fixing import catalog_name, entries_for
from fastproxy.config.loading import load_file
from fastproxy.config.pricelist import catalog_entry, context_of, written_prices
from fastproxy.config.schema import Config
from fastproxy.errors import OperatorError

_COLUMNS = ("input_per_mtok", "output_per_mtok", "cached_input_per_mtok")


def prices(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, the live configuration.")
    ] = None,
    data_dir: DataDirOption = None,
    url: UrlOption = None,
    json: JsonOption = False,
) -> None:
    """List each backend's prices in dollars, and where they come from."""
    if file is not None:
        config = load_file(file, None if url else target(data_dir, None).stored_document()).config
    elif (document := target(data_dir, url).stored_document()) is not None:
        config = Config.model_validate(document)
    else:
        raise OperatorError("nothing has been published yet; name a file")
    records = list(_records(config))
    if json:
        print_json({"prices": records})
        return
    rows = [
        [each["model"], each["provider"], each["source"] or "no price"]
        + [f"{each['prices'][name]:g}" if name in each["prices"] else "-" for name in _COLUMNS]
        for each in records
    ]
    print_table(["model", "provider", "source", "input", "output", "cached"], rows, numbers_from=3)
    for each in records:
        if others := {name: usd for name, usd in each["prices"].items() if name not in _COLUMNS}:
            typer.echo(
                f"{each['model']} at {each['provider']} also has {orjson.dumps(others).decode()}"
            )


def _records(config: Config) -> Iterator[dict[str, Any]]:
    for name, model in config.models.items():
        for backend in model.backends:
            written, entry = written_prices(model, backend), catalog_entry(config, name, backend)
            listed = entry.model_dump(exclude_unset=True, exclude={"context"}) if entry else {}
            wanted = catalog_name(config, name, backend) or ""
            sources = ["written"] * bool(written)
            if entries_for(config, wanted) and not (listed and listed.keys() <= written.keys()):
                sources.append(f"catalog {wanted}")
            yield {
                "model": name,
                "provider": backend.provider,
                "source": ", ".join(sources) or None,
                "prices": listed | written,
                "context": context_of(config, name),
            }
