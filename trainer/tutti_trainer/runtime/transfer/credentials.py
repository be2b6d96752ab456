"""Makes an S3 client from the variables that internal/storage/stage/credentials.go reads."""

import json
import os
from typing import Any

from tutti_trainer.runtime.transfer.download import AT_ONCE
from tutti_trainer.spec.errors import InputError

VARIABLES = {
    "access_key_id": ("AWS_ACCESS_KEY_ID",),
    "secret_access_key": ("AWS_SECRET_ACCESS_KEY",),
    "session_token": ("AWS_SESSION_TOKEN",),
    "endpoint_url": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_S3_ENDPOINT"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "bucket": ("AWS_S3_BUCKET",),
    "ca_bundle": ("AWS_CA_BUNDLE",),
    "verify_ssl": ("S3_VERIFY_SSL",),
}


def settings() -> dict[str, str]:
    """The fields of KServe's STORAGE_CONFIG that are set, from that variable or else from AWS_*."""
    if text := os.environ.get("STORAGE_CONFIG", "").strip():
        try:
            found = {key: str(value).strip() for key, value in json.loads(text).items() if value is not None}
        except (ValueError, AttributeError):
            hint = "Give access_key_id, secret_access_key and endpoint_url."
            raise InputError("STORAGE_CONFIG is not a JSON object", hint) from None
        if found.get("type", "s3") != "s3":
            raise InputError(f"STORAGE_CONFIG has type {found['type']!r}", "Only s3 is supported.")
        found.setdefault("bucket", found.get("default_bucket", ""))
    else:
        found = {
            key: next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
            for key, names in VARIABLES.items()
        }
    if bool(found.get("access_key_id")) != bool(found.get("secret_access_key")):
        raise InputError("only one of the S3 access key and secret key is set", "Give both.")
    return {key: value for key, value in found.items() if value}


def connect(given: dict[str, str]) -> tuple[Any, bool]:
    """Return a client, and whether it signs its requests."""
    # Without keys, boto3 would ask a metadata address. Only a user who wants an instance profile turns that on.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    # Many servers other than Amazon's refuse the checksums that boto3 has added since 1.36.
    os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    os.environ.setdefault("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required")
    try:
        import boto3
        import botocore.config
    except ImportError:
        raise InputError(
            "S3 needs the Python package boto3", "Install it in the image, or where tutti.python finds it."
        ) from None

    keys = {f"aws_{key}": given.get(key) for key in ("access_key_id", "secret_access_key", "session_token")}
    session = boto3.Session(region_name=given.get("region", "us-east-1"), **keys)
    signed = given.get("anonymous", "").lower() != "true" and session.get_credentials() is not None
    endpoint = given.get("endpoint_url")
    config = botocore.config.Config(
        signature_version="s3v4" if signed else botocore.UNSIGNED,
        s3={"addressing_style": "path" if endpoint else "auto"},
        # Callers retry, with pauses of their own; one more try here spares an upload that starts again.
        retries={"mode": "standard", "total_max_attempts": 2},
        connect_timeout=10,
        read_timeout=120,
        max_pool_connections=AT_ONCE * AT_ONCE,
    )
    if endpoint and "://" not in endpoint:
        endpoint = f"https://{endpoint}"
    verify = False if given.get("verify_ssl", "").lower() in ("0", "false") else given.get("ca_bundle")
    try:
        return session.client("s3", endpoint_url=endpoint, verify=verify, config=config), signed
    except ValueError:
        raise InputError("the S3 endpoint or region is malformed", "An endpoint is like https://HOST:PORT.") from None
