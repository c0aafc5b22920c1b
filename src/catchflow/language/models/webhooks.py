"""The `webhook` trigger, and the ways in which its sender proves itself."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from catchflow.language.models.fields import Model, Timeout
from catchflow.language.values import nearest

Provider = Literal["standard", "github", "stripe", "shopify", "slack"]
MAX_WAIT_SECONDS = 300
_SECRET = re.compile(r"\{\{\s*secrets\.(\w+)\s*\}\}")


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
        raise ValueError(f"wanted a header's name, such as X-Signature; found {name!r:.60}")
    return name


HeaderName = Annotated[str, AfterValidator(_header_name)]


class Hmac(Model):
    """A header holds the HMAC of the body, keyed with the secret."""

    header: HeaderName
    algorithm: Literal["sha256", "sha1", "sha384", "sha512"] = "sha256"
    encoding: Literal["hex", "base64"] = "hex"
    prefix: str = Field("", description="What stands before the HMAC in the header, such as `sha256=`.")


class Token(Model):
    """A header holds the secret itself, with or without `Bearer ` before it."""

    header: HeaderName


class Signature(Model):
    """That of a sender which has no name here."""

    hmac: Hmac | None = None
    token: Token | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.hmac) == bool(self.token):
            raise ValueError("give either hmac or token")
        return self


def _known_signature(written: Any) -> Any:
    """Check the one branch that is meant. The union alone would report a mistake in each."""
    if not isinstance(written, str):
        return Signature.model_validate(written)
    if written not in (names := get_args(Provider)):
        others = "{hmac: {header: NAME}} or {token: {header: NAME}}"
        raise ValueError(
            f"wanted {', '.join(names)}, {others}; found {written!r:.60}{nearest(written, names)}"
        )
    return written


def _one_secret(value: str) -> str:
    if not _SECRET.fullmatch(value):
        raise ValueError('wanted "{{ secrets.NAME }}", so that the secret stays out of the file')
    return value


def _short_wait(duration: float) -> float:
    if duration > MAX_WAIT_SECONDS:
        raise ValueError(f"a caller waits for {MAX_WAIT_SECONDS // 60}m at most")
    return duration


class Webhook(Model):
    """A signed POST to /hooks/FLOW.

    The answer is 202 {id, created}, with `held: true` if the flow is paused or has mistakes, or 200
    {ignored: true} if `if` is false. It is 401 for a bad signature, 404 if the flow has no webhook, and 422
    for a body that can't be read or doesn't fit. It is 503 if Temporal or the store is away, the secret is
    not set, or a mistake hides the flow's `triggers`.

    A form becomes a mapping of up to 10,000 texts, in which a repeated name gives a list and a file {name,
    content_type, body_base64}. From GitHub and Slack, a lone `payload` field stands for the JSON in it. XML
    is read as by `fromxml`, and JSON Lines to a list. Any other body, and one that starts with { or [, is
    JSON. An empty body is {}.
    """

    secret: Annotated[str, AfterValidator(_one_secret)]
    signature: Annotated[Provider | Signature, BeforeValidator(_known_signature)] = Field(
        "standard",
        description="How the sender signs. `standard` is Standard Webhooks, with a base64 secret such as "
        "whsec_..., and the headers webhook-id, webhook-timestamp and webhook-signature. The others "
        "read Stripe-Signature, X-Hub-Signature-256, X-Shopify-Hmac-SHA256, or X-Slack-Signature and "
        "X-Slack-Request-Timestamp. Slack's needs the app's signing secret, and its URL challenge is "
        "answered for you.",
    )
    wait: Annotated[Timeout, AfterValidator(_short_wait)] | None = Field(
        None,
        description="Answer with the flow's output, if the run ends within this time. Credentials in it are "
        "masked. A run that fails or is cancelled gives 500 {error: {code}}, and one that is still "
        "going 202. Slack wants a command answered within 3 s.",
    )

    @property
    def secret_name(self) -> str:
        return _SECRET.sub(r"\1", self.secret)

    @property
    def token(self) -> Token | None:
        return self.signature.token if isinstance(self.signature, Signature) else None
