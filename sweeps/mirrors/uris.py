"""Tracking URIs: which one to use, and how to speak of it without its password."""

import os
import re
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import unquote, urlsplit

from fedsweep.trainables.errors import require

SQLITE = "sqlite:///"
SERVERS = ("http", "https")
DATABASES = ("sqlite", "postgresql", "mysql", "mssql")

# The first pattern runs to the last @, because people leave @, / and # in passwords unescaped.
SECRETS = (
    r"^(?:[^/]*//|(?![^/]*//))(?:[^:/@]*:|(?=[^:/@]+@))(.+)@",
    r"(?i)[?&][\w-]*(?:password|passwd|pwd|token|secret|odbc_connect)=([^&]+)",
)


def tracking_uri(given: str | None) -> str:
    """`given`, else MLFLOW_TRACKING_URI, else mlflow.db in the current folder. Paths come back absolute."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}mlflow.db"
    place = f"{'--tracking-uri' if given else 'MLFLOW_TRACKING_URI'}: {redact(uri)}"
    cure = "Give a database, such as sqlite:///mlflow.db, or a server, such as http://HOST:5000."
    known = {*SERVERS, *DATABASES, "databricks", *entry_points(group="mlflow.tracking_store").names}
    require(scheme(uri) in known, f"{place}: MLflow cannot track there. {cure}")
    if scheme(uri) in SERVERS:
        require(_has_host(uri), f"{place}: no valid host and port. Percent-encode a password. {cure}")
    if scheme(uri) != "sqlite":
        return uri
    file = database_file(uri)
    require(file and file.name != ":memory:" and not file.is_dir(), f"{place}: names no file. {cure}")
    assert file
    nearest = next(folder for folder in file.absolute().parents if folder.exists())
    require(nearest.is_dir(), f"{place}: {nearest} is not a folder. {cure}")
    return sqlite_uri(file) + "".join(uri.partition("?")[1:])


def scheme(uri: str) -> str:
    """The kind of store, without the driver that a database URI may name."""
    return re.split("[+:]", uri)[0]


def sqlite_uri(file: Path) -> str:
    return SQLITE + str(file.absolute()).replace("%", "%25").replace("?", "%3F")


def database_file(uri: str) -> Path | None:
    """The file behind a SQLite URI."""
    match = re.match(r"sqlite(?:\+\w+)?:///([^?]+)", uri)
    return Path(unquote(match[1])) if match else None


def redact(uri: str) -> str:
    for pattern in SECRETS:
        for match in reversed(list(re.finditer(pattern, uri))):
            uri = f"{uri[: match.start(1)]}***{uri[match.end(1) :]}"
    return uri


def scrub(text: str, uri: str) -> str:
    """`text` without the secrets of `uri`."""
    for pattern in SECRETS:
        for secret in re.findall(pattern, uri):
            text = text.replace(secret, "***").replace(unquote(secret), "***")
    return re.sub(r"(//[^:/@\s]*:)[^/\s]+@", r"\1***@", text)


def _has_host(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
