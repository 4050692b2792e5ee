"""What an admin says about a connection and its grants, and what is shown back."""

import re
from datetime import datetime
from typing import Annotated, Any, Final, Literal, Self

import httpx
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from toolcell.connections.headers import is_reserved
from toolcell.connections.routes import parse_route, segments_of
from toolcell.connections.verbs import words_of
from toolcell.models import Name, Request, Success, View
from toolcell.tools.contract import Mode

MOST_ROUTES: Final = 5000  # of reads, and again of writes
_OAUTH_OWN: Final = (
    r"(grant|response)_type|client_(id|secret)|code(_\w+)?|redirect_uri|refresh_token|scope|state"
)


def _endpoint(text: str) -> str:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL as error:
        raise ValueError("this is not a URL") from error
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 65536:
        raise ValueError("give a URL like https://api.example.com/v1")
    if url.userinfo or "#" in text:
        raise ValueError("the URL may have no fragment, and a credential goes in `auth`")
    return str(url)


def _base_url(text: str) -> str:
    url = httpx.URL(_endpoint(text))
    if "?" in text:
        raise ValueError("a base URL has no query")
    segments_of(url.raw_path.decode())
    return str(url).removesuffix("/")


def _route(text: str) -> str:
    for selector in parse_route(text).conditions:
        if selector.endswith(":"):
            _header_name(selector[:-1])
    return text


def _header_name(name: str) -> str:
    if is_reserved(name):
        raise ValueError(f"only the service sets {name}")
    return name.lower()


def _oauth_parameter(name: str) -> str:
    if re.fullmatch(_OAUTH_OWN, name):
        raise ValueError(f"the service sets {name} itself")
    return name


Endpoint = Annotated[str, StringConstraints(max_length=2000), AfterValidator(_endpoint)]
BaseUrl = Annotated[str, StringConstraints(max_length=2000), AfterValidator(_base_url)]
RouteText = Annotated[str, StringConstraints(max_length=500), AfterValidator(_route)]
HeaderName = Annotated[
    str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,100}$"), AfterValidator(_header_name)
]
Printable = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]+$", max_length=8000)
]
Word = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9_.-]{1,200}$")]
OAuthParameter = Annotated[Word, AfterValidator(_oauth_parameter)]
Summary = Annotated[str, StringConstraints(max_length=400)]
Target = Annotated[str, StringConstraints(pattern=r"^[_$@]*[A-Za-z][\w.$@-]*\??$", max_length=200)]


class NoAuth(Request):
    type: Literal["none"] = "none"


class Bearer(Request):
    type: Literal["bearer"]
    token: Printable = Field(repr=False)


class Header(Request):
    type: Literal["header"]
    name: HeaderName
    value: Printable = Field(repr=False)


class Query(Request):
    type: Literal["query"]
    name: str = Field(pattern=r"^[\w.$-]{1,100}$")
    value: Printable = Field(repr=False)


class AwsSigV4(Request):
    type: Literal["aws_sigv4"]
    access_key_id: Word
    secret_access_key: Printable = Field(repr=False)
    session_token: Printable | None = Field(None, repr=False)
    region: Word
    service: Word
    """Its signing name, such as `s3` or `dynamodb`."""


class Basic(Request):
    type: Literal["basic"]
    username: str = Field(pattern=r"^[^:]*$", max_length=1000, repr=False)
    password: str = Field(max_length=1000, repr=False)


class OAuth2(Request):
    type: Literal["oauth2"]
    token_url: Endpoint
    authorize_url: Endpoint | None = None
    """Where an admin logs in, from the console. Without it the client's own credentials do."""
    client_id: Printable
    client_secret: Printable | None = Field(None, repr=False)
    """Leave it out to keep the stored one, or give null to remove that."""
    client_auth: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    scopes: list[Printable] = Field(default_factory=list, max_length=100)
    token_params: dict[OAuthParameter, Printable] = Field(default_factory=dict, max_length=20)
    """Such as `audience`. Sent with the login and each token request. They are no secret."""


Auth = Annotated[
    NoAuth | Bearer | Header | Query | Basic | OAuth2 | AwsSigV4, Field(discriminator="type")
]


class Sample(Request):
    status: int = Field(200, ge=200, le=299)
    body: Any = Field(default_factory=dict)
    """JSON."""


class Write(Request):
    route: RouteText
    targets: list[Target] = Field(max_length=50)
    """The fields that say where the effect lands; `cc?` may be absent. Empty if there are none."""
    allow: dict[str, list[str | int]] = Field(default_factory=dict)
    """By target, the values that it may have besides those of the call's static slots."""
    sample: Sample | None = Field(None, exclude_if=lambda sample: sample is None)
    """What code gets as the response while this write is only planned."""
    ask: bool = False
    """Whether any other value goes to the approver to be endorsed, and is not refused."""
    destructive: bool = False
    """Whether it is hard to undo. The approver is told, and no rule approves it."""

    @property
    def mode(self) -> Mode:
        return "destructive" if self.destructive else "write"

    @model_validator(mode="after")
    def _allows_only_targets(self) -> Self:
        if stray := set(self.allow) - {target.removesuffix("?") for target in self.targets}:
            raise ValueError(f"`allow` names {min(stray)!r}, which is not a target")
        return self


class ConnectionSpec(Request):
    """All of a connection that is no secret."""

    base_url: BaseUrl
    description: str = Field("", max_length=500)
    allow_private: bool = False
    """Whether the host may have a private or loopback address."""
    reads: list[RouteText] = Field(
        default_factory=lambda: ["GET /**", "HEAD /**"], max_length=MOST_ROUTES
    )
    writes: list[Write] = Field(default_factory=list, max_length=MOST_ROUTES)
    headers: list[HeaderName] = Field(default_factory=list, max_length=50)
    """Headers that a tool may set, besides the ordinary ones."""
    summaries: dict[str, Summary] = Field(default_factory=dict, max_length=2 * MOST_ROUTES)
    """By route, what it does, for an agent's search. Leave it out to keep the stored ones."""


class NewConnection(ConnectionSpec):
    auth: Auth | None = None
    """Leave it out to keep the stored credential."""


_OWNER: Final = re.compile(r"(agent|human|admin):[\w.:@~-]+")


class NewGrant(Request):
    tool: Name | None = None
    """The workspace's tool of this name. Never a session's private tool."""
    owner: Annotated[str, StringConstraints(max_length=100)] | None = None
    """Whose tool that must be, such as `agent:triage`. Needed if the tool does not exist yet."""
    agent: Annotated[str, StringConstraints(pattern=r"^[\w.:@~-]{1,100}$")] | None = None
    """Every tool that the agent of this name owns, and its runs."""
    sessions_of: Name | None = None
    """The private tools and the runs of every session that the host of this name opens."""
    writes: bool = False

    @model_validator(mode="after")
    def _has_one_grantee(self) -> Self:
        if sum(each is not None for each in (self.tool, self.agent, self.sessions_of)) != 1:
            raise ValueError("give one of `tool`, `agent` and `sessions_of`")
        if self.owner is not None and not (self.tool and _OWNER.fullmatch(self.owner)):
            raise ValueError("`owner` goes with `tool`, and is ROLE:NAME, such as agent:triage")
        return self

    @property
    def grantee(self) -> str:
        [(kind, name)] = self.model_dump(exclude={"writes", "owner"}, exclude_none=True).items()
        return f"{kind}:{name.removeprefix(f'{kind}:')}"


class GrantView(View):
    grantee: str
    owner: str | None
    writes: bool
    granted_by: str
    created_at: datetime


class Offer(View):
    """What a tool's author needs to know about a connection."""

    name: str
    base_url: str
    description: str
    reads: list[str]
    writes: list[str]


class OfferedRoute(View):
    connection: str
    base_url: str
    route: str
    mode: Mode
    targets: list[str]
    summary: str

    def words(self) -> str:
        """What a search looks at: each word once, and no fields, which would drown the rest."""
        text = re.sub(r"\{[^{}]*\}|\([^()]*\)$", "", f"{self.route} {self.summary}")
        words = {word.removesuffix("s"): word for word in re.findall(r"\w+", text.lower())}
        words |= {word.removesuffix("s"): word for word in words_of(text)}  # `post` in postMessage
        return " ".join([self.connection, *words.values()])


class OAuthView(View):
    token_url: str
    authorize_url: str | None
    client_id: str
    client_auth: str
    scopes: list[str]
    token_params: dict[str, str]
    has_secret: bool


class ConnectionView(Success):
    name: str
    base_url: str
    description: str
    allow_private: bool
    reads: list[str]
    writes: list[Write]
    headers: list[str]
    summaries: dict[str, str]
    auth: str
    """Only its type."""
    oauth: OAuthView | None
    can_log_in: bool
    needs_login: bool
    updated_at: datetime
    grants: list[GrantView]
