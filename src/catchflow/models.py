"""The models of a flow and of catchflow.yaml, for writing them in Python with an editor's help.

Written by `make models`; don't edit it. The classes here only tell type checkers what each model takes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

__all__ = [
    "AccessPolicy",
    "Amqp",
    "Approval",
    "Attachment",
    "Auth",
    "BasicAuth",
    "Call",
    "Case",
    "Check",
    "Circuit",
    "Concurrency",
    "Connection",
    "Credits",
    "Dataset",
    "Defaults",
    "Discord",
    "Email",
    "ErrorBudget",
    "Fail",
    "File",
    "Flow",
    "Ftp",
    "HeaderAuth",
    "Hmac",
    "Html",
    "HtmlField",
    "Http",
    "InDoubt",
    "Llm",
    "Message",
    "Notifier",
    "OAuth2",
    "OnFailure",
    "Page",
    "ProjectOnFailure",
    "Queue",
    "Reference",
    "Repeat",
    "Retry",
    "Rule",
    "Script",
    "Settings",
    "Signature",
    "Slack",
    "Sql",
    "Step",
    "Subflow",
    "Temporal",
    "Token",
    "Trigger",
    "Until",
    "Validate",
    "Variable",
    "WaitFor",
    "Watch",
    "Webhook",
    "When",
]

if TYPE_CHECKING:
    from catchflow.activities.kinds.amqp.kind import Amqp as _Amqp
    from catchflow.activities.kinds.compute.kinds import Call as _Call
    from catchflow.activities.kinds.compute.kinds import Html as _Html
    from catchflow.activities.kinds.compute.kinds import HtmlField as _HtmlField
    from catchflow.activities.kinds.compute.kinds import Page as _Page
    from catchflow.activities.kinds.compute.kinds import Script as _Script
    from catchflow.activities.kinds.ftp.kind import Ftp as _Ftp
    from catchflow.activities.kinds.http.kind import Http as _Http
    from catchflow.activities.kinds.llm.kind import Llm as _Llm
    from catchflow.activities.kinds.llm.kind import Message as _Message
    from catchflow.activities.kinds.messages.kinds import Discord as _Discord
    from catchflow.activities.kinds.messages.kinds import Email as _Email
    from catchflow.activities.kinds.messages.kinds import Slack as _Slack
    from catchflow.activities.kinds.sql.kind import Sql as _Sql
    from catchflow.activities.kinds.storage.kinds import Attachment as _Attachment
    from catchflow.activities.kinds.storage.kinds import Dataset as _Dataset
    from catchflow.activities.kinds.storage.kinds import File as _File
    from catchflow.activities.kinds.temporal import Temporal as _Temporal
    from catchflow.activities.kinds.variable import Variable as _Variable
    from catchflow.kinds import StepKind, TriggerKind
    from catchflow.language.kinds.content import Reference as _Reference
    from catchflow.language.models.checks import Check as _Check
    from catchflow.language.models.connections import Auth as _Auth
    from catchflow.language.models.connections import BasicAuth as _BasicAuth
    from catchflow.language.models.connections import Connection as _Connection
    from catchflow.language.models.connections import HeaderAuth as _HeaderAuth
    from catchflow.language.models.connections import OAuth2 as _OAuth2
    from catchflow.language.models.flows import Approval as _Approval
    from catchflow.language.models.flows import Case as _Case
    from catchflow.language.models.flows import Defaults as _Defaults
    from catchflow.language.models.flows import ErrorBudget as _ErrorBudget
    from catchflow.language.models.flows import Fail as _Fail
    from catchflow.language.models.flows import Flow as _Flow
    from catchflow.language.models.flows import InDoubt as _InDoubt
    from catchflow.language.models.flows import Notifier as _Notifier
    from catchflow.language.models.flows import OnFailure as _OnFailure
    from catchflow.language.models.flows import Rule as _Rule
    from catchflow.language.models.flows import Step as _Step
    from catchflow.language.models.flows import Subflow as _Subflow
    from catchflow.language.models.flows import Validate as _Validate
    from catchflow.language.models.flows import When as _When
    from catchflow.language.models.guardrails import Circuit as _Circuit
    from catchflow.language.models.guardrails import Concurrency as _Concurrency
    from catchflow.language.models.guardrails import Credits as _Credits
    from catchflow.language.models.policy import AccessPolicy as _AccessPolicy
    from catchflow.language.models.repeating import Repeat as _Repeat
    from catchflow.language.models.retries import Retry as _Retry
    from catchflow.language.models.settings import ProjectOnFailure as _ProjectOnFailure
    from catchflow.language.models.settings import Settings as _Settings
    from catchflow.language.models.triggers import Trigger as _Trigger
    from catchflow.language.models.waiting import Until as _Until
    from catchflow.language.models.waiting import WaitFor as _WaitFor
    from catchflow.language.models.watches import Watch as _Watch
    from catchflow.language.models.webhooks import Hmac as _Hmac
    from catchflow.language.models.webhooks import Signature as _Signature
    from catchflow.language.models.webhooks import Token as _Token
    from catchflow.language.models.webhooks import Webhook as _Webhook
    from catchflow.triggers.kinds import Queue as _Queue

    class AccessPolicy(_AccessPolicy):
        def __init__(
            self,
            *,
            allow_hosts: Sequence[str] | str | None = ...,
            deny_hosts: Sequence[str] | str = ...,
            deny_steps: Sequence[str] | str = ...,
            deny_connections: Sequence[str] | str = ...,
        ) -> None: ...

    class Amqp(_Amqp):
        def __init__(
            self,
            *,
            url: str | None = ...,
            connection: str | None = ...,
            exchange: str = ...,
            routing_key: str | float = ...,
            json_: Any = ...,
            body: str | float | None = ...,
            headers: Mapping[str, Any] | str = ...,
        ) -> None: ...

    class Approval(_Approval):
        def __init__(
            self,
            *,
            message: str | float,
            fields: Mapping[str, Mapping[str, Any] | type] | type = ...,
            notify: Sequence[Notifier | Mapping[str, Any]] | Notifier | Mapping[str, Any] = ...,
        ) -> None: ...

    class Attachment(_Attachment):
        def __init__(
            self,
            *,
            json_: Any = ...,
            body: str | float | None = ...,
            body_base64: str | None = ...,
            attachment: Reference | Mapping[str, Any] | str | None = ...,
            url: str = ...,
            connection: str | None = ...,
            query: Mapping[str, Any] | str = ...,
            headers: Mapping[str, str | float | None] | str = ...,
            name: str | float | None = ...,
            content_type: str | None = ...,
        ) -> None: ...

    class Auth(_Auth):
        def __init__(
            self,
            *,
            bearer: str | float | None = ...,
            basic: BasicAuth | Mapping[str, Any] | None = ...,
            header: HeaderAuth | Mapping[str, Any] | None = ...,
            oauth2: OAuth2 | Mapping[str, Any] | None = ...,
        ) -> None: ...

    class BasicAuth(_BasicAuth):
        def __init__(self, *, username: str | float, password: str | float) -> None: ...

    class Call(_Call):
        def __init__(
            self, *, name: str | Callable[..., Any], with_: Mapping[str, Any] | str = ...
        ) -> None: ...

    class Case(_Case):
        def __init__(
            self, *, when: bool | str | None = ..., steps: Sequence[Step | Mapping[str, Any]]
        ) -> None: ...

    class Check(_Check):
        def __init__(
            self,
            *,
            that: bool | str | None = ...,
            value: Any = ...,
            schema_: Mapping[str, Any] | type | None = ...,
            code: str | float = ...,
            message: str | float | None = ...,
            retryable: bool | None = ...,
        ) -> None: ...

    class Circuit(_Circuit):
        def __init__(
            self, *, name: str | None = ..., failures: int = ..., reset_after: float | timedelta | str = ...
        ) -> None: ...

    class Concurrency(_Concurrency):
        def __init__(
            self, *, limit: int = ..., key: str | float = ..., on_limit: Literal["queue", "fail"] = ...
        ) -> None: ...

    class Connection(_Connection):
        def __init__(
            self,
            *,
            url: str,
            headers: Mapping[str, str | float] = ...,
            auth: Auth | Mapping[str, Any] | None = ...,
            ca_file: str | None = ...,
            cert_file: str | None = ...,
            key_file: str | None = ...,
            proxy: str | None = ...,
            circuit: Circuit | Mapping[str, Any] | str | None = ...,
            rate_limit: float | str | None = ...,
            sender: str | None = ...,
            known_hosts: str | None = ...,
            host_key: str | None = ...,
        ) -> None: ...

    class Credits(_Credits):
        def __init__(
            self,
            *,
            per_run: float | None = ...,
            limit: float | None = ...,
            period: Literal["hour", "day", "week", "month", "ever"] = ...,
        ) -> None: ...

    class Dataset(_Dataset):
        def __init__(
            self,
            *,
            append: str | float | None = ...,
            rows: Sequence[Mapping[str, Any] | str] | Mapping[str, Any] | str | None = ...,
            read: Reference | Mapping[str, Any] | str | None = ...,
            offset: int | str = ...,
            limit: int | str | None = ...,
            export: str | float | None = ...,
            to: str | float | None = ...,
            columns: Sequence[str | float] | str | None = ...,
            format: Literal["csv", "jsonl"] | None = ...,
            delimiter: str | None = ...,
            encoding: str | None = ...,
        ) -> None: ...

    class Defaults(_Defaults):
        def __init__(
            self,
            *,
            timeout: Sequence[float | timedelta | str] | float | timedelta | str | None = ...,
            retry: Retry | Mapping[str, Any] | str | None = ...,
            on_error: Sequence[Rule | Mapping[str, Any] | str] | Rule | Mapping[str, Any] | str | None = ...,
        ) -> None: ...

    class Discord(_Discord):
        def __init__(
            self,
            *,
            alert: Mapping[str, Any] | str | None = ...,
            url: str = ...,
            connection: str | None = ...,
            title: str | float | None = ...,
            text: str | float | None = ...,
            link: str | None = ...,
        ) -> None: ...

    class Email(_Email):
        def __init__(
            self,
            *,
            alert: Mapping[str, Any] | str | None = ...,
            connection: str,
            to: Sequence[str] | str,
            cc: Sequence[str] | str = ...,
            bcc: Sequence[str] | str = ...,
            sender: str | None = ...,
            reply_to: str | None = ...,
            subject: str | float | None = ...,
            body: str | float | None = ...,
            html: str | float | None = ...,
            attachments: Sequence[Reference | Mapping[str, Any] | str]
            | Reference
            | Mapping[str, Any]
            | str = ...,
        ) -> None: ...

    class ErrorBudget(_ErrorBudget):
        def __init__(self, *, max_errors: int | None = ..., max_rate: float | str | None = ...) -> None: ...

    class Fail(_Fail):
        def __init__(
            self,
            *,
            code: str | float = ...,
            message: str | float = ...,
            suggestion: str | float | None = ...,
            critical: bool | str = ...,
        ) -> None: ...

    class File(_File):
        def __init__(
            self,
            *,
            json_: Any = ...,
            body: str | float | None = ...,
            body_base64: str | None = ...,
            attachment: Reference | Mapping[str, Any] | str | None = ...,
            read: Reference | Mapping[str, Any] | str | None = ...,
            as_: Literal["text", "json", "base64"] = ...,
            encoding: str | None = ...,
            write: str | float | None = ...,
            list_: str | float | None = ...,
            delete: str | float | None = ...,
        ) -> None: ...

    class Flow(_Flow):
        def __init__(
            self,
            *,
            json_schema: str | None = ...,
            name: str,
            description: str | float | None = ...,
            owner: str | None = ...,
            roles: Sequence[Literal["on_error", "read_only"]] | Literal["on_error", "read_only"] = ...,
            inputs: Mapping[str, Mapping[str, Any] | type] | type = ...,
            timeout: float | timedelta | str | None = ...,
            defaults: Defaults | Mapping[str, Any] = ...,
            messages: Mapping[str, str | float] = ...,
            error_budget: ErrorBudget | Mapping[str, Any] | None = ...,
            on_failure: OnFailure | Mapping[str, Any] | str | Flow | None = ...,
            concurrency: Concurrency | Mapping[str, Any] | None = ...,
            pause_after: int | None = ...,
            log_level: Literal["debug", "info", "warning", "error"] = ...,
            activities: Literal["shared", "per_step"] | None = ...,
            triggers: Sequence[Trigger | Mapping[str, Any]] | Trigger | Mapping[str, Any] = ...,
            steps: Sequence[Step | Mapping[str, Any]],
            finally_: Sequence[Step | Mapping[str, Any]] = ...,
            output: Any = ...,
        ) -> None: ...

    class Ftp(_Ftp):
        def __init__(
            self,
            *,
            json_: Any = ...,
            body: str | float | None = ...,
            body_base64: str | None = ...,
            attachment: Reference | Mapping[str, Any] | str | None = ...,
            url: str = ...,
            connection: str | None = ...,
            list_: str | float | None = ...,
            get: str | float | None = ...,
            put: str | float | None = ...,
            in_place: bool = ...,
        ) -> None: ...

    class HeaderAuth(_HeaderAuth):
        def __init__(self, *, name: str, value: str | float) -> None: ...

    class Hmac(_Hmac):
        def __init__(
            self,
            *,
            header: str,
            algorithm: Literal["sha256", "sha1", "sha384", "sha512"] = ...,
            encoding: Literal["hex", "base64"] = ...,
            prefix: str = ...,
        ) -> None: ...

    class Html(_Html):
        def __init__(
            self,
            *,
            page: Page | Mapping[str, Any] | str,
            fields: Mapping[str, HtmlField | Mapping[str, Any] | str] = ...,
            base: str | None = ...,
        ) -> None: ...

    class HtmlField(_HtmlField):
        def __init__(
            self,
            *,
            css: str,
            attribute: str | None = ...,
            all: bool = ...,
            optional: bool = ...,
            fields: Mapping[str, HtmlField | Mapping[str, Any] | str] = ...,
        ) -> None: ...

    class Http(_Http):
        def __init__(
            self,
            *,
            json_: Any = ...,
            body: str | float | None = ...,
            body_base64: str | None = ...,
            attachment: Reference | Mapping[str, Any] | str | None = ...,
            method: Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"] | str = ...,
            url: str = ...,
            connection: str | None = ...,
            query: Mapping[str, Any] | str = ...,
            headers: Mapping[str, str | float | None] | str = ...,
            form: Mapping[str, Any] | str | None = ...,
            files: Mapping[str, Reference | Mapping[str, Any] | str] | str = ...,
            accept: Sequence[int] | int | str = ...,
            as_: Literal["json", "text", "xml", "lines"] | str | None = ...,
            redirects: bool | str = ...,
            signing_secret: str | None = ...,
            delivery: bool | None = ...,
        ) -> None: ...

    class InDoubt(_InDoubt):
        def __init__(
            self,
            *,
            after: float | timedelta | str = ...,
            steps: Sequence[Step | Mapping[str, Any]],
            happened: bool | str,
            output: Any = ...,
        ) -> None: ...

    class Llm(_Llm):
        def __init__(
            self,
            *,
            connection: str,
            model: str | float,
            system: str | float | None = ...,
            messages: Sequence[Message | Mapping[str, Any]] | str = ...,
            prompt: str | float | None = ...,
            schema_: Mapping[str, Any] | type | str | None = ...,
            max_tokens: int | str | None = ...,
            temperature: float | str | None = ...,
            options: Mapping[str, Any] | str = ...,
        ) -> None: ...

    class Message(_Message):
        def __init__(
            self,
            *,
            role: Literal["system", "developer", "user", "assistant"] | str,
            content: str | float | Sequence[Mapping[str, Any]],
        ) -> None: ...

    class Notifier(_Notifier):
        def __init__(
            self,
            *,
            amqp: Amqp | Mapping[str, Any] | None = ...,
            discord: Discord | Mapping[str, Any] | None = ...,
            email: Email | Mapping[str, Any] | None = ...,
            http: Http | Mapping[str, Any] | None = ...,
            slack: Slack | Mapping[str, Any] | None = ...,
            timeout: Sequence[float | timedelta | str] | float | timedelta | str | None = ...,
            retry: Retry | Mapping[str, Any] | str | None = ...,
            **other_kinds: StepKind,
        ) -> None: ...

    class OAuth2(_OAuth2):
        def __init__(
            self,
            *,
            token_url: str,
            client_id: str | float,
            client_secret: str | float,
            scope: str | None = ...,
            audience: str | None = ...,
            credentials_in_body: bool = ...,
        ) -> None: ...

    class OnFailure(_OnFailure):
        def __init__(
            self,
            *,
            flow: str | Flow | None = ...,
            notify: Sequence[Notifier | Mapping[str, Any]] | Notifier | Mapping[str, Any] = ...,
            after: int = ...,
            group: float | timedelta | str | None = ...,
            on_recovery: bool = ...,
            on_completed_with_errors: bool = ...,
            overdue_after: float | timedelta | str | None = ...,
            mute: Sequence[Literal["firings_dropped", "webhook_refused", "message_dead"]]
            | Literal["firings_dropped", "webhook_refused", "message_dead"] = ...,
        ) -> None: ...

    class Page(_Page):
        def __init__(
            self, *, body: str, encoding: Literal["base64"] | None = ..., headers: Mapping[str, Any] = ...
        ) -> None: ...

    class ProjectOnFailure(_ProjectOnFailure):
        def __init__(
            self,
            *,
            flow: str | Flow | None = ...,
            notify: Sequence[Notifier | Mapping[str, Any]] | Notifier | Mapping[str, Any] = ...,
            after: int = ...,
            group: float | timedelta | str | None = ...,
            on_recovery: bool = ...,
            on_completed_with_errors: bool = ...,
            overdue_after: float | timedelta | str | None = ...,
            mute: Sequence[Literal["firings_dropped", "webhook_refused", "message_dead"]]
            | Literal["firings_dropped", "webhook_refused", "message_dead"] = ...,
            assign: Mapping[str, OnFailure | Mapping[str, Any] | str | Flow] = ...,
        ) -> None: ...

    class Queue(_Queue):
        def __init__(self, *, connection: str, queue: str | float, prefetch: int = ...) -> None: ...

    class Reference(_Reference):
        def __init__(
            self,
            *,
            format: Literal[1] = ...,
            path: str | float | None = ...,
            id: str | None = ...,
            name: str | float | None = ...,
            content_type: str | None = ...,
        ) -> None: ...

    class Repeat(_Repeat):
        def __init__(
            self,
            *,
            state: Any = ...,
            next: Any = ...,
            until: bool | str | None = ...,
            while_: bool | str | None = ...,
            every: Sequence[float | timedelta | str] | float | timedelta | str | None = ...,
            max: int | str = ...,
        ) -> None: ...

    class Retry(_Retry):
        def __init__(
            self,
            *,
            max_attempts: int | None = ...,
            delays: Sequence[float | timedelta | str] | float | timedelta | str | None = ...,
            initial: float | timedelta | str | None = ...,
            backoff: float | None = ...,
            max_delay: float | timedelta | str | None = ...,
            jitter: float | str = ...,
            max_elapsed: float | timedelta | str | None = ...,
            on: Sequence[str | int] | str | int | None = ...,
            except_: Sequence[str | int] | str | int = ...,
        ) -> None: ...

    class Rule(_Rule):
        def __init__(
            self,
            *,
            when: When | Mapping[str, Any] | str | None = ...,
            steps: Sequence[Step | Mapping[str, Any]] = ...,
            then: Literal["stop", "continue", "abort"] | None = ...,
            goto: str | None = ...,
            fallback: Any = ...,
            cached: float | timedelta | str | None = ...,
        ) -> None: ...

    class Script(_Script):
        def __init__(self, *, code: str, with_: Mapping[str, Any] | str = ...) -> None: ...

    class Settings(_Settings):
        def __init__(
            self,
            *,
            json_schema: str | None = ...,
            connections: Mapping[str, Connection | Mapping[str, Any] | str] = ...,
            defaults: Defaults | Mapping[str, Any] = ...,
            retry_policies: Mapping[str, Retry | Mapping[str, Any]] = ...,
            on_failure: ProjectOnFailure | Mapping[str, Any] | str | Flow = ...,
            credits: Credits | Mapping[str, Any] = ...,
            policy: AccessPolicy | Mapping[str, Any] = ...,
            messages: Mapping[str, str | float] = ...,
            activities: Literal["shared", "per_step"] = ...,
            watch: Sequence[Watch | Mapping[str, Any]] | Watch | Mapping[str, Any] = ...,
            modules: Sequence[str] | str = ...,
        ) -> None: ...

    class Signature(_Signature):
        def __init__(
            self,
            *,
            hmac: Hmac | Mapping[str, Any] | None = ...,
            token: Token | Mapping[str, Any] | None = ...,
        ) -> None: ...

    class Slack(_Slack):
        def __init__(
            self,
            *,
            alert: Mapping[str, Any] | str | None = ...,
            url: str = ...,
            connection: str | None = ...,
            title: str | float | None = ...,
            text: str | float | None = ...,
            link: str | None = ...,
        ) -> None: ...

    class Sql(_Sql):
        def __init__(
            self, *, connection: str, query: str | None = ..., execute: str | None = ..., with_: Any = ...
        ) -> None: ...

    class Step(_Step):
        def __init__(
            self,
            *,
            amqp: Amqp | Mapping[str, Any] | None = ...,
            attachment: Attachment | Mapping[str, Any] | None = ...,
            call: Call | Mapping[str, Any] | str | Callable[..., Any] | None = ...,
            dataset: Dataset | Mapping[str, Any] | None = ...,
            discord: Discord | Mapping[str, Any] | None = ...,
            email: Email | Mapping[str, Any] | None = ...,
            file: File | Mapping[str, Any] | None = ...,
            ftp: Ftp | Mapping[str, Any] | None = ...,
            html: Html | Mapping[str, Any] | str | None = ...,
            http: Http | Mapping[str, Any] | None = ...,
            llm: Llm | Mapping[str, Any] | None = ...,
            script: Script | Mapping[str, Any] | str | None = ...,
            slack: Slack | Mapping[str, Any] | None = ...,
            sql: Sql | Mapping[str, Any] | None = ...,
            temporal: Temporal | Mapping[str, Any] | None = ...,
            variable: Variable | Mapping[str, Any] | None = ...,
            id: str | None = ...,
            name: str | float | None = ...,
            timeout: Sequence[float | timedelta | str] | float | timedelta | str | None = ...,
            retry: Retry | Mapping[str, Any] | str | None = ...,
            on_error: Sequence[Rule | Mapping[str, Any] | str] | Rule | Mapping[str, Any] | str | None = ...,
            compensate: Sequence[Step | Mapping[str, Any]] = ...,
            circuit: Circuit | Mapping[str, Any] | str | None = ...,
            rate_limit: float | str | None = ...,
            cost: float | str = ...,
            expect: Sequence[Check | Mapping[str, Any] | str] | Check | Mapping[str, Any] | str = ...,
            in_doubt: InDoubt | Mapping[str, Any] | None = ...,
            secret: bool = ...,
            set: Any = ...,
            fail: Fail | Mapping[str, Any] | str | None = ...,
            validate_: Validate | Mapping[str, Any] | None = ...,
            wait: float | timedelta | str | Until | Mapping[str, Any] | None = ...,
            wait_for: WaitFor | Mapping[str, Any] | str | None = ...,
            log: Any = ...,
            flow: Subflow | Mapping[str, Any] | str | Flow | None = ...,
            approval: Approval | Mapping[str, Any] | str | None = ...,
            parallel: Mapping[str, Sequence[Step | Mapping[str, Any]]] | None = ...,
            if_: bool | str | None = ...,
            then: Sequence[Step | Mapping[str, Any]] = ...,
            else_: Sequence[Step | Mapping[str, Any]] = ...,
            switch: Sequence[Case | Mapping[str, Any]] | None = ...,
            return_: Any = ...,
            repeat: Repeat | Mapping[str, Any] | None = ...,
            for_each: Sequence[Any] | str | None = ...,
            as_: str = ...,
            steps: Sequence[Step | Mapping[str, Any]] = ...,
            concurrency: int | str = ...,
            on_item_error: Literal["stop", "continue", "dead_letter"] = ...,
            error_budget: ErrorBudget | Mapping[str, Any] | None = ...,
            output: Any = ...,
            with_: Mapping[str, Any] | str = ...,
            **other_kinds: StepKind,
        ) -> None: ...

    class Subflow(_Subflow):
        def __init__(self, *, name: str | Flow, input: Any = ..., wait: bool = ...) -> None: ...

    class Temporal(_Temporal):
        def __init__(
            self,
            *,
            workflow: str | float | None = ...,
            activity: str | float | None = ...,
            task_queue: str | float,
            args: Sequence[Any] | str = ...,
            id: str | float | None = ...,
            heartbeat_timeout: float | timedelta | str | None = ...,
            encrypt: bool = ...,
        ) -> None: ...

    class Token(_Token):
        def __init__(self, *, header: str) -> None: ...

    class Trigger(_Trigger):
        def __init__(
            self,
            *,
            amqp: Queue | Mapping[str, Any] | None = ...,
            every: float | timedelta | str | None = ...,
            cron: str | None = ...,
            webhook: Webhook | Mapping[str, Any] | None = ...,
            timezone: str = ...,
            overlap: Literal["skip", "queue", "allow"] = ...,
            catch_up: float | timedelta | str = ...,
            input: Any = ...,
            submission: Any = ...,
            if_: bool | str = ...,
            **other_kinds: TriggerKind,
        ) -> None: ...

    class Until(_Until):
        def __init__(self, *, until: str | datetime) -> None: ...

    class Validate(_Validate):
        def __init__(self, *, value: Any, schema_: Mapping[str, Any] | type) -> None: ...

    class Variable(_Variable):
        def __init__(
            self,
            *,
            get: str | float | None = ...,
            default: Any = ...,
            set: str | float | None = ...,
            value: Any = ...,
            ttl: float | timedelta | str | None = ...,
            delete: str | float | None = ...,
        ) -> None: ...

    class WaitFor(_WaitFor):
        def __init__(
            self, *, event: str, schema_: Mapping[str, Any] | type = ..., until: str | datetime | None = ...
        ) -> None: ...

    class Watch(_Watch):
        def __init__(
            self,
            *,
            task_queue: str | float,
            workflows: Sequence[str | float] | str | float = ...,
            on_failure: OnFailure | Mapping[str, Any] | str | Flow | None = ...,
            stuck_after_attempts: int = ...,
        ) -> None: ...

    class Webhook(_Webhook):
        def __init__(
            self,
            *,
            secret: str,
            signature: Literal["standard", "github", "stripe", "shopify", "slack"]
            | Signature
            | Mapping[str, Any] = ...,
            wait: float | timedelta | str | None = ...,
        ) -> None: ...

    class When(_When):
        def __init__(
            self,
            *,
            type: Sequence[
                Literal[
                    "partner",
                    "timeout",
                    "connection",
                    "validation",
                    "data",
                    "resource",
                    "raised",
                    "policy",
                    "approval",
                    "internal",
                ]
            ]
            | Literal[
                "partner",
                "timeout",
                "connection",
                "validation",
                "data",
                "resource",
                "raised",
                "policy",
                "approval",
                "internal",
            ] = ...,
            code: Sequence[str | float] | str | float = ...,
            status: Sequence[int] | int = ...,
        ) -> None: ...

else:
    from catchflow.activities.kinds.amqp.kind import Amqp
    from catchflow.activities.kinds.compute.kinds import Call, Html, HtmlField, Page, Script
    from catchflow.activities.kinds.ftp.kind import Ftp
    from catchflow.activities.kinds.http.kind import Http
    from catchflow.activities.kinds.llm.kind import Llm, Message
    from catchflow.activities.kinds.messages.kinds import Discord, Email, Slack
    from catchflow.activities.kinds.sql.kind import Sql
    from catchflow.activities.kinds.storage.kinds import Attachment, Dataset, File
    from catchflow.activities.kinds.temporal import Temporal
    from catchflow.activities.kinds.variable import Variable
    from catchflow.language.kinds.content import Reference
    from catchflow.language.models.checks import Check
    from catchflow.language.models.connections import Auth, BasicAuth, Connection, HeaderAuth, OAuth2
    from catchflow.language.models.flows import (
        Approval,
        Case,
        Defaults,
        ErrorBudget,
        Fail,
        Flow,
        InDoubt,
        Notifier,
        OnFailure,
        Rule,
        Step,
        Subflow,
        Validate,
        When,
    )
    from catchflow.language.models.guardrails import Circuit, Concurrency, Credits
    from catchflow.language.models.policy import AccessPolicy
    from catchflow.language.models.repeating import Repeat
    from catchflow.language.models.retries import Retry
    from catchflow.language.models.settings import ProjectOnFailure, Settings
    from catchflow.language.models.triggers import Trigger
    from catchflow.language.models.waiting import Until, WaitFor
    from catchflow.language.models.watches import Watch
    from catchflow.language.models.webhooks import Hmac, Signature, Token, Webhook
    from catchflow.triggers.kinds import Queue
