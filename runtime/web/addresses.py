"""Which addresses a server may listen on. It needs no web library, so a command can check before loading one."""

from __future__ import annotations

from ipaddress import ip_address

from ..errors import InputError

TOKEN_VARIABLE = "TIGHTBOX_TOKEN"


def is_loopback(host: str) -> bool:
    """Whether only this machine can be meant. No name is looked up, since whoever owns a name can point it anywhere."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_address(host: str, token: str | None) -> None:
    """Refuse to let other machines in without a token."""
    if token is None:
        if not is_loopback(host):
            raise InputError(
                f"other machines could reach --host {host!r}, so it needs a token; "
                f"set {TOKEN_VARIABLE} or --token to a long random text"
            )
    elif not (token and token.isascii() and token.isprintable() and " " not in token):
        raise InputError("the token must be ASCII letters, digits or punctuation, with no spaces; choose another")
