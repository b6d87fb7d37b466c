"""`prefixlab measure`, and the options and printing that it shares with `trials` and `audit`."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from prefixlab.base.errors import InputError
from prefixlab.cli.printing import (
    JsonFlag,
    print_columns,
    print_json,
    print_notes,
    show_progress,
    stdout,
)
from prefixlab.measure.endpoint import DEFAULT_MAX_USD, DEFAULT_TIMEOUT_S, Endpoint

if TYPE_CHECKING:
    from prefixlab.measure.experiment import Saveable

commands = typer.Typer()


def server_option(name: str, explanation: str, **settings: Any) -> Any:
    return typer.Option(name, help=explanation, rich_help_panel="For a live server", **settings)


ModelName = Annotated[
    str | None, typer.Option("--model", help="A hub name, folder or bundled shape; or a server's model.")
]
Out = Annotated[Path | None, typer.Option(help="The file to write. By default, a new one in outputs/.")]
Url = Annotated[str | None, server_option("--endpoint", "Its URL. Without one, our engine is used.")]
Protocol = Annotated[str | None, server_option("--protocol", "openai or anthropic. By default, by the URL.")]
KeyEnv = Annotated[str | None, server_option("--key-env", "The environment variable that holds its key.")]
Price = Annotated[str | None, server_option("--price", "Bill as this model, if its own has no price.")]
MaxUsd = Annotated[float, server_option("--max-usd", "The spending cap.")]
SelfHosted = Annotated[bool, server_option("--self-hosted", "The server is yours, and requests are free.")]
Timeout = Annotated[float, server_option("--timeout", "Seconds after which a request has failed.")]


@commands.command()
def measure(
    context: typer.Context,
    model: ModelName = None,
    out: Out = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="By default, as many as fit a time budget.")
    ] = None,
    as_json: JsonFlag = False,
    url: Url = None,
    protocol: Protocol = None,
    key_env: KeyEnv = None,
    price: Price = None,
    max_usd: MaxUsd = DEFAULT_MAX_USD,
    self_hosted: SelfHosted = False,
    timeout_s: Timeout = DEFAULT_TIMEOUT_S,
    gpus: Annotated[int | None, server_option("--gpus", "How many GPUs it runs on.", min=0)] = None,
    gpu: Annotated[str | None, server_option("--gpu", "Their type, such as H100.")] = None,
    context_tokens: Annotated[
        int | None, server_option("--context-tokens", "Its context length.", min=1)
    ] = None,
    cache_tokens: Annotated[int | None, server_option("--cache-tokens", "Its KV capacity.", min=1)] = None,
) -> None:
    """Time cold and warm requests, decoding and batches, on our engine or a live server."""
    from prefixlab.measure import summary, sweep

    endpoint, files = endpoint_if_named(context), ResultFiles(out, "measurement")
    result = sweep.measure(model, endpoint=endpoint, out=files.out, repeats=repeats, progress=show_progress)
    first_tokens, steps = summary.first_token_times(result), summary.step_times(result)
    if as_json:
        facts = {"model": result.model, "device": result.device, "fidelity": result.fidelity or {}}
        files.finish(result, facts | {"first_token": first_tokens, "steps": steps})
        return
    stdout.print(f"{result.model.name} on {result.device.name}, by {result.engine.name}\n\nFirst token, ms")
    times = {"p50_ms": "p50", "p95_ms": "p95", "floor_ms": "floor", "samples": "n"}
    print_columns(first_tokens, {"state": "", "prefix_tokens": "prefix", "suffix_tokens": "suffix"} | times)
    stdout.print("\nOne step, ms")
    batch = {"kind": "", "requests": "batch", "context_tokens": "context", "shared_tokens": "shared"}
    print_columns(steps, batch | {"prefixes": "ways", "cached_tokens": "cached", "new_tokens": "new"} | times)
    if result.fidelity:
        stdout.print(
            f"\nKV cache: {result.model.kv_bytes_per_token:,} bytes a token. Cached logits are within "
            f"{result.fidelity.max_logit_error:.2g} of the stock model's: {result.fidelity.verdict}."
        )
    files.finish(result)


def endpoint_if_named(context: typer.Context) -> Endpoint | None:
    """The Endpoint that a command's arguments describe. They are named as its fields are."""
    fields = Endpoint.__dataclass_fields__
    given = {name: value for name, value in context.params.items() if name in fields}
    if (url := given.pop("url")) is not None:
        return Endpoint(url, **given)
    if unused := [name for name, value in given.items() if value != fields[name].default]:
        option = unused[0].removesuffix("_s").replace("_", "-")
        raise InputError(f"--{option} describes a server. Name one with --endpoint URL, or leave it out.")
    return None


class ResultFiles:
    def __init__(self, out: Path | None, kind: str) -> None:
        from prefixlab.measure.experiment import draft_path

        self.out = out or Path("outputs") / f"{kind}-{datetime.datetime.now():%Y%m%d-%H%M%S}.json"
        self._draft = draft_path(self.out)

    def path_of(self, result: "Saveable") -> Path:
        return self.out if result.complete else self._draft

    def finish(self, result: "Saveable", json_fields: Mapping[str, Any] | None = None) -> None:
        """Say where the results are. An unfinished run ends with status 1."""
        path = self.path_of(result)
        if json_fields is not None:
            print_json({"path": str(path), "complete": result.complete, **json_fields, "notes": result.notes})
        print_notes(result.notes)
        show_progress(f"Saved {path}" if result.complete else f"Incomplete. What was measured is in {path}")
        if not result.complete:
            raise typer.Exit(1)
