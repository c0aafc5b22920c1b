"""What Catchflow can't do on an old Temporal server."""

import logging
import re
from contextlib import suppress

from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.service import RPCError

# By the first version that has what it takes.
_NEEDS = {
    (1, 26): "circuits, rate limits, concurrency, credits, penalty points and alert groups don't work",
    (1, 27): "steps that share an activity notice a cancel late",
    (1, 30): "a stuck run raises no alert",
}
_log = logging.getLogger(__name__)


async def warn_if_old(temporal: Client) -> None:
    """Log what won't work on this version of Temporal.

    A server that doesn't give its version, or won't say, is taken to be current.
    """
    version = ""
    with suppress(RPCError):
        version = (await temporal.workflow_service.get_system_info(GetSystemInfoRequest())).server_version
    if not (match := re.match(r"(\d+)\.(\d+)", version)):
        return
    for needed, lack in _NEEDS.items():
        if (int(match[1]), int(match[2])) < needed:
            message = "On Temporal %s, %s. That needs %d.%d."
            _log.warning(message, version, lack, *needed, extra={"event": "old_server"})
