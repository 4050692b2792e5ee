"""What one operation of a document most likely is: its route, its mode and its targets."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Final, NamedTuple

from toolcell.connections import verbs
from toolcell.connections.definition import Sample
from toolcell.connections.openapi.document import Document, Node, mapping, sequence, text
from toolcell.jsontext import dumps
from toolcell.tools.contract import Mode

# Not `query` or `read`: a POST so named may run any SQL, or mark a message as read.
_LOOKS_UP: Final = {"count", "describe", "find", "get", "list", "lookup", "retrieve", "search"}
_PLACE: Final = (
    "account|assignee|bucket|channel|customer|destination|email|group|host|member|owner|payee|phone"
    "|queue|recipient|repo|repository|reviewer|target|team|topic|user|username"
)
_NO_TARGETS: Final = ("boolean", "file")
_TARGET: Final = re.compile(
    rf"(reply )?to|b?cc|iban|(.+ )?({_PLACE})s?( ids?| address(es)?| number| arn)?"
    r"|((.+ )?(callback|webhook|redirect|return|notify) )?ur[il]s?"
)
_NAME: Final = re.compile(r"[A-Za-z][\w-]{0,60}", re.ASCII)
_SECRET: Final = {"credentials", "login", "password", "token", "tokens"}
_SAMPLE_BYTES: Final = 8192
_DEEPEST: Final = 3
_MOST_FIELDS: Final = 1000


class BodyField(NamedTuple):
    name: str  # with dots, as in `message.to`
    required: bool
    is_plain: bool  # not an object, nor a list of them


class Operation:
    def __init__(self, document: Document, method: str, path: str, item: Node) -> None:
        self._document, self.method, self.path = document, method.upper(), path
        self.node = document.get(item, method)
        given = (*sequence(item.get("parameters")), *sequence(self.node.get("parameters")))
        self._parameters = {
            (text(each.get("in")), text(each.get("name"), 100)): each
            for each in map(document.get, given)
        }

    @cached_property
    def route(self) -> str:
        # Documents of AWS's APIs tell apart the operations on one path by a fragment.
        path, _, fragment = self.path.partition("#")
        path = re.sub(r"\{([^{}]+)\}(/?$)?", self._placeholder, path.partition("?")[0])
        selector, _, value = fragment.partition("=")
        mark = {"Action": "=", "X-Amz-Target": ":"}.get(selector)
        return f"{self.method} {path}" + f" {selector}{mark}{value}" * bool(mark)

    @cached_property
    def mode(self) -> Mode:
        last = re.sub(r"\{[^{}]*\}", "", self.path.rstrip("/").rpartition("/")[2])
        last = re.split(r"[.:=]", last.removesuffix(".json"))[-1]
        named = verbs.words_of(text(self.node.get("operationId")).rpartition("/")[2])
        said = verbs.words_of(text(self.node.get("summary")))[:1]
        in_path = verbs.words_of(last)[:1]
        if named[:1] == [self.method.lower()] and self.method != "GET":
            named = named[1:]  # as in PostCharges
        told = {*named[:1], *said, *(word.removesuffix("s") for word in said)}
        if self.method in ("GET", "HEAD", "OPTIONS"):
            reads = {*named, *told} & {*verbs.READS, "check"}
            if reads or not {*told, *in_path} & verbs.WRITES:
                return "read_only"
        elif self.method == "POST" and _LOOKS_UP.intersection(in_path) and told & _LOOKS_UP:
            creates = "201" in self._document.get(self.node, "responses")
            if not creates and not {*named, *told, *verbs.words_of(last)} & verbs.WRITES:
                return "read_only"
        destroys = self.method == "DELETE" or {*told, *in_path} & verbs.DESTROYS
        return "destructive" if destroys else "write"

    @property
    def may_return_a_secret(self) -> bool:
        last = self.route.rpartition("/")[2]
        return "{" not in last and bool(_SECRET.intersection(verbs.words_of(last)[-1:]))

    @property
    def required_headers(self) -> list[str]:
        given = self._parameters.items()
        return [name for (at, name), each in given if at == "header" and each.get("required")]

    @property
    def summary(self) -> str:
        """What it does and what it takes, for an agent that searches."""
        what = text(self.node.get("summary"), 150) or text(self.node.get("description"), 150)
        what = what or text(self.node.get("operationId"), 150)
        own = sorted((f for f in self._fields if "." not in f.name), key=lambda f: not f.required)
        takes = ", ".join(dict.fromkeys(each.name + "?" * (not each.required) for each in own))
        takes = takes if len(takes) <= 220 else takes[:220].rpartition(", ")[0] + ", ..."
        return " ".join(filter(None, (what, takes and f"({takes})")))

    @property
    def sample(self) -> Sample | None:
        """Its first success, with the example of its JSON if the document has a short one."""
        get, responses = self._document.get, self._document.get(self.node, "responses")
        if not (codes := sorted(code for code in responses if re.fullmatch("2[0-9][0-9]", code))):
            return None
        response = get(responses, codes[0])
        media = next((get(m) for kind, m in get(response, "content").items() if "json" in kind), {})
        examples = (
            media.get("example"),
            get(next(iter(get(media, "examples").values()), None)).get("value"),
            mapping(response.get("examples")).get("application/json"),  # Swagger 2
            get(media or response, "schema").get("example"),
        )
        short = (
            e for e in examples if isinstance(e, dict | list) and len(dumps(e)) < _SAMPLE_BYTES
        )
        body = next(short, {})
        return Sample(status=int(codes[0]), body=body) if body or codes[0] != "200" else None

    @property
    def is_upload(self) -> bool:
        """Whether its body is neither JSON nor a form, so that no target could be checked."""
        kinds = list(self._document.get(self.node, "requestBody", "content"))
        if any(at in ("body", "formData") for at, _ in self._parameters):
            kinds = sequence(self.node.get("consumes", self._document.root.get("consumes")))
        return bool(kinds) and not any(map(_is_checkable, kinds))

    @property
    def targets(self) -> list[str]:
        """The fields of its path, and those that are named like a recipient or a place."""
        found = dict.fromkeys(re.findall(r"\{([\w-]+)", self.route), True)
        objects = {each.name for each in self._fields if not each.is_plain}
        for name, required, _ in self._fields:
            words = " ".join(verbs.words_of(name.rpartition(".")[2]))
            parent = " ".join(verbs.words_of(name.rpartition(".")[0].rpartition(".")[2]))
            is_named = _TARGET.fullmatch(words) or (
                words in ("id", "address") and _TARGET.fullmatch(parent)
            )
            if is_named and name not in objects:
                found.setdefault(name, required)
        return [name + "?" * (not required) for name, required in found.items()][:50]

    @cached_property
    def _fields(self) -> list[BodyField]:
        """Those of its query and its body."""
        document, properties, required = self._document, {}, []
        bodies = document.get(self.node, "requestBody", "content")
        schemas = [mapping(body).get("schema") for k, body in bodies.items() if _is_checkable(k)][
            :1
        ]
        for (at, name), each in self._parameters.items():
            if at == "body":
                schemas.append(each.get("schema"))
            elif at in ("query", "formData"):
                properties[name] = each.get("schema", each)
                required += [name] * (each.get("required") is True)
        schemas.insert(0, {"properties": properties, "required": required})
        fields = (field for schema in schemas for field in self._within(schema, "", True))
        return list(islice(fields, _MOST_FIELDS))

    def _within(self, schema: Any, prefix: str, required: bool) -> Iterator[BodyField]:
        """A level's own fields come before those inside them."""
        inner = []
        for shape, certain in self._shapes(schema):
            for name, member in mapping(shape.get("properties")).items():
                member = self._document.get(member)
                if not _NAME.fullmatch(name) or member.get("readOnly") is True:
                    continue
                shapes = [each for each, _ in self._shapes(member)]
                if any(e.get("type") in _NO_TARGETS or e.get("format") == "binary" for e in shapes):
                    continue
                needed = required and certain and name in sequence(shape.get("required"))
                is_object = any("properties" in s or s.get("type") == "object" for s in shapes)
                yield BodyField(prefix + name, needed, not is_object)
                if is_object and prefix.count(".") + 1 < _DEEPEST:
                    inner.append(self._within(member, f"{prefix}{name}.", needed))
        for fields in inner:
            yield from fields

    def _shapes(self, schema: Any) -> list[tuple[Node, bool]]:
        """A schema and those that it is made of, each with whether a value must fit it."""
        found, seen = [(self._document.get(schema), True)], set()
        for shape, certain in found:  # which grows
            parts = [(each, certain) for each in sequence(shape.get("allOf"))]
            choices = (*sequence(shape.get("oneOf")), *sequence(shape.get("anyOf")))
            for part, sure in (*parts, *((each, False) for each in (*choices, shape.get("items")))):
                if isinstance(part, dict) and id(part) not in seen:
                    seen.add(id(part))
                    found.append((self._document.get(part), sure))
        return found

    def _placeholder(self, found: re.Match[str]) -> str:
        parameter = self._parameters.get(("path", found[1].removesuffix("+")), {})
        name = re.sub(r"[^A-Za-z0-9_-]", "_", found[1].removesuffix("+"))
        name = name if _NAME.fullmatch(name) else f"id_{name[:50]}"
        is_last = found[2] is not None and found.string[: found.start()].endswith("/")
        spans = found[1].endswith("+") or parameter.get("x-multi-segment") is True
        if spans and is_last:
            return f"{{{name}+}}"
        is_encoded = re.search(r"url.encoded", text(parameter.get("description")), re.I)
        return f"{{{name}%2F}}" if spans or is_encoded else f"{{{name}}}"


def _is_checkable(kind: Any) -> bool:
    return bool(re.search(r"json|x-www-form-urlencoded|form-data|^\*/\*", text(kind)))
