"""Which hosts, ports and paths belong to a job's connections."""

from urllib.parse import urljoin, urlsplit

Origin = tuple[str, int]  # host and port


class Destinations:
    def __init__(self, connections: dict[str, str]) -> None:
        longest_first = sorted(connections.items(), key=lambda each: -len(each[1]))
        self._bases = [(name, origin_of(url), urlsplit(url).path) for name, url in longest_first]
        self._urls = {origin_of(url): url for url in connections.values()}
        # Made up, from a part of the loopback range that nothing else uses.
        self._addresses = {
            host: host if _is_address(host) else f"127.77.{number >> 8}.{number & 255}"
            for number, (host, _) in enumerate(sorted(self._urls), 1)
        }
        self._hosts = {address: host for host, address in self._addresses.items()}
        self._redirects: dict[Origin, str] = {}

    def __contains__(self, origin: Origin) -> bool:
        return origin in self._urls

    def address_of(self, host: object) -> str | None:
        return self._addresses.get(_spelled(host))

    def host_at(self, address: object) -> str:
        """The name behind a made-up address. Any other host stays as it is."""
        host = _spelled(address)
        return self._hosts.get(host, host)

    def locate(self, origin: Origin, target: str) -> tuple[str, str] | None:
        """The connection, and what follows its base URL."""
        for name, base_origin, base_path in self._bases:
            rest = target[len(base_path) :]
            if origin == base_origin and target.startswith(base_path) and rest[:1] in "/?":
                return name, rest
        return None

    def note_redirect(self, origin: Origin, target: str, location: str) -> None:
        try:
            url = urljoin(urljoin(self._urls[origin], target), location)
            parts = urlsplit(url)
            if not self.locate(origin_of(url), parts.path):
                self._redirects[origin_of(url)] = url.partition("?")[0]
        except ValueError:  # the library cannot follow it either
            pass

    def refuse_redirect(self, host: str, port: object) -> None:
        """An API's redirect to elsewhere fails here, since on a socket it would accuse the tool."""
        for origin, url in list(self._redirects.items()):
            if origin[0] == host and port in (origin[1], None):
                raise ConnectionError(f"The redirect to {url} leaves the tool's connections.")


def origin_of(url: str) -> Origin:
    parts = urlsplit(url)
    return _spelled(parts.hostname), parts.port or (443 if parts.scheme == "https" else 80)


def _spelled(host: object) -> str:
    text = host.decode("latin-1") if isinstance(host, bytes) else str(host)
    if not text.isascii():
        text = text.encode("idna").decode()
    return text.lower().removesuffix(".")


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()
