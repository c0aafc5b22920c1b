from tests.support.waiting import until


async def incidents_of(flows, *counts):
    """Wait until the project's incidents have these counts, since Temporal's lists lag."""

    async def have_them():
        found = await flows.client.incidents(task_queue=flows.task_queue)
        return [incident["count"] for incident in found] == list(counts) and [found]

    return (await until(have_them))[0]
