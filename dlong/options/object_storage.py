"""The settings of object storage that a user may give. None of them is a credential."""

import re
from collections.abc import Iterable
from typing import Any

from dlong.core.errors import InputError

USE_OWN_CREDENTIALS = (
    "Credentials would travel to the scheduler and into logs, so dlong takes none. Give each "
    "machine its own: a role or service account, a profile, or the provider's environment "
    "variables."
)

SETTINGS = {
    "s3": ("anon", "requester_pays", "endpoint_url", "region_name", "profile"),
    "gcs": ("anon", "requester_pays", "endpoint_url", "project", "token"),
}
# gcsfs takes either a credential or the name of a way to find one under "token".
GCS_METHODS = ("anon", "cache", "cloud", "google_default")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CREDENTIAL = re.compile("key|secret|token|pass|user|cred|auth|sas|sign|connection")


def refuse_credentials_in(url: str, what: str = "A URL") -> None:
    """Refuse a password before the host, and a query, where signed URLs keep their token."""
    scheme, _, rest = url.partition("://")
    # A secret key may hold a slash, so "name:" is looked for before any "@".
    has_password = re.match(r"[^/@:]*:(?!\d+/)[^@]*@", rest)
    has_user = "@" in rest.partition("/")[0] and scheme not in ("abfs", "abfss", "az")
    if has_password or has_user or "?" in rest:
        raise InputError(f"{what} holds a user name, a password or a query. {USE_OWN_CREDENTIALS}")


def parse_storage_options(words: Iterable[str]) -> dict[str, Any]:
    """Turn ``key=value`` words into typed settings. No message repeats what was typed."""
    known = sorted({name for names in SETTINGS.values() for name in names})
    settings = {}
    for number, word in enumerate(words, 1):
        key, _, value = (part.strip() for part in word.partition("="))
        key = key.lower().replace("-", "_")
        place = f"Item {number} of --storage-options"
        if _CREDENTIAL.search(key) and not (key == "token" and value in GCS_METHODS):
            raise InputError(f"{place} is a credential. {USE_OWN_CREDENTIALS}")
        if key not in known or not value:
            raise InputError(f"{place} must be key=value, with a key among {', '.join(known)}.")
        settings[key] = _typed(key, value, place)
    return settings


def _typed(key: str, value: str, place: str) -> str | bool:
    if key in ("anon", "requester_pays"):
        if value.lower() not in _BOOLEANS:
            raise InputError(f"{place}, {key}, must be true or false.")
        return _BOOLEANS[value.lower()]
    if key == "endpoint_url":
        if not value.startswith(("http://", "https://")):
            raise InputError(f"{place}, {key}, must start with https:// or http://.")
        refuse_credentials_in(value, place)
    return value
