"""How a command reaches the service."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from toolcell.cli import data_folder, options, output
from toolcell.cli.failures import usage
from toolcell.cli.options import Role, chosen
from toolcell.errors import ToolcellError

if TYPE_CHECKING:
    from toolcell.client import Client


@dataclass(frozen=True, slots=True)
class Remote:
    client: "Client"
    role: Role
    as_json: bool

    def get(self, path: str, **query: Any) -> Any:
        return self.client.request("GET", path, params=query)

    def send(self, method: str, path: str, body: Any = None) -> Any:
        return self.client.request(method, path, body)

    def show(self, answer: Any, readably: Callable[[], object]) -> None:
        if self.as_json:
            import msgspec

            output.show_json(msgspec.to_builtins(answer))
        else:
            readably()

    def change(self, method: str, path: str, body: Any = None, *, done: str) -> None:
        self.show(self.send(method, path, body), lambda: output.done(done))

    def table(
        self,
        path: str,
        columns: Mapping[str, output.Column],
        empty: str,
        limit: int | None = None,
        **query: Any,
    ) -> None:
        items = self.client.items(path, query, limit=limit and limit + 1)
        shown = items[:limit]
        self.show({"ok": True, "items": shown}, lambda: output.table(shown, columns, empty))
        if len(items) > len(shown):
            output.note(f"There are more than these {limit}; raise --limit to see them.")


def route(template: str, *names: object) -> str:
    from toolcell.client import route

    return route(template, *names)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """If a command takes a `remote`, give it the shared options, and a `Remote` made from them."""
    own_parameters = dict(inspect.signature(command).parameters)
    if own_parameters.pop("remote", None) is None:
        return command

    def run(
        *,
        as_role: options.As = None,
        url: options.Url = None,
        data: options.Data = None,
        as_json: options.Json = False,
        **own: Any,
    ) -> None:
        role = chosen.role = as_role or chosen.role
        if url and url != os.environ.get("TOOLCELL_URL"):
            chosen.service = ("--url", url)
        elif data and not url:
            chosen.service = ("--data", str(data.absolute()))
        with open_client(*access(url, data, role), role) as client:
            command(remote=Remote(client, role, as_json), **own)

    shared = list(inspect.signature(run).parameters.values())[:-1]
    parameters = [*own_parameters.values(), *shared]
    functools.update_wrapper(run, command)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def access(url: str | None, data: Path | None, role: Role) -> tuple[str, str]:
    """The service's URL, and a token for it."""
    from toolcell.client import DEFAULT_URL

    given = os.environ.get("TOOLCELL_TOKEN")
    if url:  # a token from the data folder goes to that folder's service and nowhere else
        if given is None:
            raise usage(f"Set TOOLCELL_TOKEN to a token for {url}.")
        return url, given
    data = data_folder.find(data)
    address = data_folder.running(data)
    if given is not None:
        return address["url"] if address else DEFAULT_URL, given
    if address is None:
        raise ToolcellError(
            "no_reply",
            f"No service is running on the data folder {data.absolute()}.\nStart `toolcell serve`, "
            "name its folder with --data, or set TOOLCELL_URL and TOOLCELL_TOKEN.",
        )
    token = data_folder.kept_token(data, role)
    if token is None or not _is_known(address["url"], token):
        token = data_folder.new_token(data, address, role)
    return address["url"], token


def open_client(url: str, token: str, role: Role) -> "Client":
    from toolcell.client import Client

    try:
        return Client(url, token, as_agent=role == "agent")
    except ValueError as error:
        raise usage(str(error)) from error


def _is_known(url: str, token: str) -> bool:
    """Asked before the command runs, since one that has read stdin cannot be run again."""
    from toolcell.client import Refused

    with open_client(url, token, "agent") as client:
        try:
            client.items("/tools", limit=1)
        except Refused as refusal:
            return refusal.code != "unauthorized"
    return True
