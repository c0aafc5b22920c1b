"""OpenTelemetry spans. Their ids follow from run ids, so no trace context has to travel in histories.

The API request, webhook or queue message that starts a run has a `start` span, on which a caller's
`traceparent` becomes a link. Runs that a schedule, a command or another Temporal client starts have none. A
run's span is sent when the run ends, so until then a viewer shows its attempts without their parent. AMQP
messages carry no trace.
"""

import secrets
import time
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from temporalio.client import Interceptor, OutboundInterceptor, StartWorkflowInput, WorkflowHandle

from catchflow.language.errors import Error
from catchflow.language.ids import family
from catchflow.language.values import Object, digest
from catchflow.telemetry.observer import EndedAttempt, EndedRun

# While a request is being answered: whether it is a `webhook` or for the `api`, and its caller's span.
_request: ContextVar[tuple[str, trace.SpanContext] | None] = ContextVar("request", default=None)


def _trace_id(run_id: str) -> int:
    return int(digest("trace", family(run_id)), 16)


def _span_id(run_id: str) -> int:
    return int(digest("span", run_id)[:16], 16)


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Traces(Interceptor):
    """An observer that exports a span for each run and each attempt.

    As a client's interceptor, it adds a span for each run that a trigger starts.
    """

    def __init__(self) -> None:
        self._ids = _GivenIds()
        resource = Resource.create({"service.name": "catchflow"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("catchflow")

    def _is_sampled(self, trace_id: int) -> bool:
        """Whether a trace is recorded. The standard samplers go by the trace's id, so all workers agree."""
        verdict = self._provider.sampler.should_sample(Context(), trace_id, "run")
        return verdict.decision is Decision.RECORD_AND_SAMPLE

    def traceparent(self, run_id: str) -> str:
        """A `traceparent` header for one attempt of the run, whose span gets the id in it."""
        trace_id = _trace_id(run_id)
        return f"00-{trace_id:032x}-{secrets.token_hex(8)}-{self._is_sampled(trace_id):02x}"

    def attempt_ended(self, attempt: EndedAttempt) -> None:
        assert attempt.traceparent
        call, span_id = attempt.call, int(attempt.traceparent.split("-")[2], 16)
        about = {"flow": call.flow, "step": call.step, "path": call.path, "attempt": attempt.number}
        name, times = f"{call.kind} {call.step}", (attempt.started, attempt.ended)
        self._span(
            name, call.run_id, span_id, call.run_id, times, about, attempt.error, kind=trace.SpanKind.CLIENT
        )

    def run_ended(self, run: EndedRun) -> None:
        about = {"flow": run.flow, "status": run.status, "role": run.role}
        times = (run.started, run.ended)
        self._span(f"run {run.flow}", run.id, _span_id(run.id), run.parent, times, about, run.error)

    def _started(self, start: StartWorkflowInput, at: float) -> None:
        trigger, caller = _request.get() or ("queue", trace.INVALID_SPAN_CONTEXT)
        name, about = f"start {start.workflow}", {"flow": start.workflow, "trigger": trigger}
        options = {"kind": trace.SpanKind.PRODUCER, "links": [trace.Link(caller)] * caller.is_valid}
        self._span(name, start.id, secrets.randbits(64), start.id, (at, time.time()), about, None, **options)

    def _span(
        self,
        name: str,
        run_id: str,
        span_id: int,
        parent_run: str | None,
        times: tuple[float, float],
        about: Object,
        error: Error | None,
        **options: Any,
    ) -> None:
        """Export one span. Only names and codes go into it: no URL, message or value."""
        trace_id, context = _trace_id(run_id), Context()
        if not self._is_sampled(trace_id):
            return
        if parent_run:
            parent = trace.SpanContext(trace_id, _span_id(parent_run), True, trace.TraceFlags(1))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        self._ids.trace_id, self._ids.span_id = trace_id, span_id
        attributes = {f"catchflow.{key}": value for key, value in (about | {"run": run_id}).items()}
        span = self._tracer.start_span(
            name, context, attributes=attributes, start_time=int(times[0] * 1e9), **options
        )
        if error:
            span.set_status(trace.StatusCode.ERROR)
            span.set_attributes({"error.type": error["code"], "catchflow.error_type": error["type"]})
        span.end(int(times[1] * 1e9))

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        started = self._started

        class Outbound(OutboundInterceptor):
            async def start_workflow(self, input: StartWorkflowInput) -> WorkflowHandle[Any, Any]:
                at, handle = time.time(), await super().start_workflow(input)
                if ":" not in input.workflow:
                    started(input, at)
                return handle

        return Outbound(next)

    @staticmethod
    def middleware(app: ASGIApp) -> ASGIApp:
        """Notes who is calling, for the span of any run that the request starts."""

        async def noting(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                context = TraceContextTextMapPropagator().extract(Headers(scope=scope), Context())
                trigger = "webhook" if scope["path"].startswith("/hooks/") else "api"
                _request.set((trigger, trace.get_current_span(context).get_span_context()))
            await app(scope, receive, send)

        return noting

    def close(self) -> None:
        """Sends the spans that are left."""
        self._provider.shutdown()
