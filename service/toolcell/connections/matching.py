"""Whether a request is a read or a write, and by which of its connection's routes."""

import re
from collections.abc import Iterable
from typing import Final

import httpx

from toolcell.connections import graphql, verbs
from toolcell.connections.content import Content, examine
from toolcell.connections.definition import ConnectionSpec, Write
from toolcell.connections.routes import MUTATION, Route, Segments, index_of, is_wild, parse_route

# Every write rule that a request matches, with the fields of its path and, for GraphQL, the
# arguments of its mutation. A read has none.
Writes = list[tuple[Write, list[tuple[str, str]]]]
Selected = dict[str, list[str]]  # the operations that a request names, by `field=` or `header:`

_IF_A_READ: Final = "If it is a read, an admin can list its exact route in `reads`"
_PROCEDURE: Final = re.compile(r"(api/)?[a-z]\w*(\.[a-z]\w*)+", re.I)  # as in /chat.delete
_OPERATION: Final = re.compile(r"[\w.:/@-]{0,200}", re.ASCII)


class Routes:
    """Those of a connection's routes that have a request's path, or nearly, under any method."""

    def __init__(self, definition: ConnectionSpec, segments: Segments) -> None:
        self._definition, self._segments = definition, segments
        reads, writes = definition.reads, definition.writes
        self._reads = {
            reads[at]: route
            for at in index_of(tuple(reads)).near(segments)
            if self._is_near(route := parse_route(reads[at]))
        }
        self._writes = [
            (writes[at], route)
            for at in index_of(tuple([write.route for write in writes])).near(segments)
            if self._is_near(route := parse_route(writes[at].route))
        ]
        routes = (*self._reads.values(), *(route for _, route in self._writes))
        self._selectors = {selector for route in routes for selector in route.conditions}

    @property
    def headers(self) -> list[str]:
        """Those that a condition names, which a tool may therefore set."""
        return [each[:-1] for each in self._selectors if each.endswith(":")]

    def classify(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: bytes
    ) -> tuple[str, Writes]:
        """The request's route, and its writes. Raises ValueError if it may not be sent."""
        if body and method in ("GET", "HEAD"):
            raise ValueError(f"a {method} request has no body")
        segments = self._segments
        reads = {k: v for k, v in self._reads.items() if v.match(method, segments) is not None}
        writes = self._matching_writes(method)
        if not reads and not writes:
            raise self._no_route("it has no such route")

        # A write wins, so that an API which acts on GET can be marked out of `GET /**`. But GraphQL
        # has one route for both, so where that is listed as both, the operation decides.
        by_mutation = MUTATION in self._selectors
        endpoint = by_mutation or graphql.is_endpoint(url.host, url.path, bool(body))
        always = [write for write, _ in writes if not parse_route(write.route).conditions]
        may_read = not always or (endpoint and bool(body) and all(w.route in reads for w in always))
        lookalikes = self._under_other_methods(reads.values()) if not always else []
        targets = {t.removesuffix("?"): write.route for write in lookalikes for t in write.targets}
        content = examine(
            method,
            url.query.decode(),
            headers.get("content-type", ""),
            body,
            list(targets),
            endpoint if may_read or by_mutation else None,
            [each[:-1] for each in self._selectors if each.endswith("=")],
        )
        if content.unreadable or content.overrides_method:
            raise ValueError(content.unreadable or "a parameter may not override the method")
        if content.other_method and all(read.open_ended for read in reads.values()):
            raise ValueError(f"a parameter may turn it into a {content.other_method}. {_IF_A_READ}")

        selected = self._selected(headers, content)
        reads = {text: route for text, route in reads.items() if _is_read(route, selected)}
        if selected:  # `POST / Action=Get*` is an exception to the write `POST /`
            paths = {route.parts for route in reads.values()}
            may_read = all(parse_route(write.route).parts in paths for write in always)
        writes = _with_conditions_met(writes, selected, content)
        if writes and (not may_read or content.not_a_query or len(writes) > len(always)):
            self._check_all_are_writes(selected, writes)
            return writes[0][0].route, writes
        if not reads:
            self._check_all_are_writes(selected, [])
            raise self._no_route("it names no operation that its route asks for")
        if content.not_a_query:
            why = f"{content.not_a_query}, and its route is not in the connection's `writes`"
            raise ValueError(why)
        if content.targets:
            target = content.targets[0]
            why = f"it has the path of {targets[target]} and its target {target!r}"
            raise ValueError(f"{why}. {_IF_A_READ}")
        if not selected and all(read.open_ended for read in reads.values()):
            self._check_name(lookalikes, content)
        return next(iter(reads)), []

    def _is_near(self, route: Route) -> bool:
        return route.resembles(route.method, self._segments)

    def _matching_writes(self, method: str) -> Writes:
        writes = []
        for write, route in self._writes:
            if (fields := route.match(method, self._segments)) is not None:
                writes.append((write, fields))
            elif route.resembles(method, self._segments):  # else a broader route would pass it
                raise ValueError(f"it could be taken for {write.route}, so spell it that way")
        return writes

    def _under_other_methods(self, reads: Iterable[Route]) -> list[Write]:
        """Some APIs, such as Slack's, act whatever the method."""
        return [
            write
            for write, route in self._writes
            if not any(read.conditions or read.names(route) for read in reads)
        ]

    def _selected(self, headers: dict[str, str], content: Content) -> Selected:
        if content.hides_operation:
            raise ValueError(f"its operation cannot be told, since {content.hides_operation}")
        selected = {f"{name}:": [headers[name]] for name in self.headers if name in headers}
        selected |= {f"{name}=": values for name, values in content.operations if values}
        if not all(_OPERATION.fullmatch(value) for each in selected.values() for value in each):
            raise ValueError("the name of its operation is not a plain word")
        return selected

    def _check_all_are_writes(self, selected: Selected, writes: Writes) -> None:
        routes = {write.route: parse_route(write.route) for write, _ in writes}.values()
        if all(route.conditions for route in routes):
            for selector, values in selected.items():
                for value in values:
                    if not any(route.accepts(selector, value) for route in routes):
                        raise self._no_route(f"it has no route for {selector}{value}")

    def _check_name(self, lookalikes: list[Write], content: Content) -> None:
        """Under `GET /**`, refuse what is named like a write. A record's name or id can be any."""
        last = "".join(self._segments[-1:])
        if content.write_action:
            raise ValueError(f"its `Action` is not named like a read. {_IF_A_READ}")
        if not verbs.names_a_write(last):
            return
        endings = ("".join(parse_route(write.route).parts[-1:]) for write in lookalikes)
        is_procedure = _PROCEDURE.fullmatch("/".join(self._segments))
        if is_procedure or any(verbs.names_a_write(e) and e[-1] not in "}*" for e in endings):
            raise ValueError(f"it is named like a write, and some APIs act on GET. {_IF_A_READ}")

    def _no_route(self, why: str) -> ValueError:
        reads, writes = self._definition.reads, [each.route for each in self._definition.writes]
        if any("/" in segment for segment in self._segments):
            why += ", and only a field written like {name%2F} may hold an encoded /"
        if len(reads) + len(writes) > 20:  # those that share the most words with the path
            words = set(verbs.words_of(" ".join(self._segments)))
            for routes in (reads := list(reads), writes):
                routes.sort(key=lambda route: -len(words.intersection(verbs.words_of(route))))
                routes[10:] = [f"and {len(routes) - 10} more"] * (len(routes) > 10)
        listed = (", ".join(routes) or "none" for routes in (reads, writes))
        return ValueError("{}. Reads: {}. Writes: {}".format(why, *listed))


def _is_read(route: Route, selected: Selected) -> bool:
    """Whichever of the request's operations a server picks, the route must name it."""
    return route.conditions.keys() == selected.keys() and all(
        route.accepts(selector, value) for selector, values in selected.items() for value in values
    )


def _with_conditions_met(writes: Writes, selected: Selected, content: Content) -> Writes:
    """A write's rule applies if a server could pick its operation, and once for each mutation."""
    met: Writes = []
    for write, fields in writes:
        route = parse_route(write.route)
        if not all(
            any(route.accepts(selector, each, any_case=True) for each in selected.get(selector, ()))
            for selector in route.conditions
        ):
            continue
        if MUTATION not in route.conditions:
            met.append((write, fields))
        for name, arguments in content.mutations:
            if route.accepts(MUTATION, name, any_case=True):
                met.append((write, fields + [(key, value) for key, value in arguments]))
    return sorted(met, key=lambda each: _vagueness(parse_route(each[0].route)))


def _vagueness(route: Route) -> tuple[bool, bool, int]:
    return not route.conditions, route.open_ended, sum(map(is_wild, route.parts))
