"""Blanks out credentials, by the rules of internal/host/secret."""

from collections.abc import Mapping
from urllib.parse import unquote

from tutti_trainer.runtime.agent.patterns import INNER_PASSWORD, MAYBE_SECRET_NAME, SECRET_NAME, URL_PASSWORD

# Shorter values would blank out ordinary words.
_SHORTEST = 8


class Redactor:
    def __init__(self, environ: Mapping[str, str]) -> None:
        values = {
            value for name, value in environ.items() if SECRET_NAME.search(name) or MAYBE_SECRET_NAME.search(name)
        }
        for value in environ.values():
            for password in URL_PASSWORD.findall(value) + INNER_PASSWORD.findall(value):
                values |= {password, unquote(password)}
        # One secret may begin with another.
        self._secrets = sorted((value for value in values if len(value) >= _SHORTEST), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return URL_PASSWORD.sub("://[redacted]@", text)
