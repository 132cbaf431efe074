"""Recognition of database URLs, and removal of their passwords from any text that is shown or stored."""

import re
from urllib.parse import unquote, unquote_plus

REDACTED = "***"
# A scheme has at least two characters, unlike a Windows drive. `pathlib` collapses the two slashes to one.
_SCHEME_PATTERN = r"[A-Za-z][\w+]+:(?://|[/\\](?=[^/\\:]*:.*@))"
_URL_START_PATTERN = re.compile(rf"\s*{_SCHEME_PATTERN}")
# The match extends to the last "@", because users do not always percent-encode a password.
_USER_PASSWORD_PATTERN = re.compile(rf"(?P<prefix>{_SCHEME_PATTERN}[^:/]*:)(?P<secret>.*)(?=@)", re.DOTALL)
# A query parameter, or a field of the ODBC connection string in `odbc_connect`, which may be percent-encoded.
_SECRET_NAME_PATTERN = r"\w*(?:password|passwd|pwd|passphrase|secret|token|key)\w*"
_PARAMETER_PATTERNS = (
    re.compile(rf"(?P<prefix>[?&]{_SECRET_NAME_PATTERN}=)(?P<secret>[^&]*)", re.IGNORECASE),
    re.compile(rf"(?P<prefix>(?:[=;]|%3B)[ +]*{_SECRET_NAME_PATTERN}(?:=|%3D))(?P<secret>[^&]*)", re.IGNORECASE),
)
_EMBEDDED_URL_PATTERN = re.compile(rf"""{_SCHEME_PATTERN}\S*(?<!['",)])""")  # It may be quoted, as in a command.


def is_url(value: object) -> bool:
    """Return whether `value` is a string that starts with a URL scheme."""
    return isinstance(value, str) and _URL_START_PATTERN.match(value) is not None


def redact_url(argument: str) -> str:
    """Return one argument, such as URL or --out=URL, with asterisks for its passwords. Other text is unchanged."""
    if not _EMBEDDED_URL_PATTERN.search(argument):
        return argument
    for pattern in (*_PARAMETER_PATTERNS, _USER_PASSWORD_PATTERN):
        argument = pattern.sub(rf"\g<prefix>{REDACTED}", argument)
    return argument


def redact_urls_in_text(text: str) -> str:
    """Return `text` with `redact_url` applied to each URL in it. A URL ends at the first whitespace."""
    return _EMBEDDED_URL_PATTERN.sub(lambda match: redact_url(match[0]), text)


def remove_url_secrets(text: str, url: str) -> str:
    """Return `text`, such as a driver's error message, with asterisks wherever it repeats a password of `url`."""
    secrets = {
        decode(match["secret"])
        for pattern in (*_PARAMETER_PATTERNS, _USER_PASSWORD_PATTERN)
        for match in pattern.finditer(url)
        for decode in (str, unquote, unquote_plus)
    }
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", REDACTED, text)
    return text
