"""A process's status port, and its JSON log."""

import json
import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import said
from tests.support.waiting import until


class Scraped:
    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            s.value
            for s in self.samples
            if s.name == f"catchflow_{name}" and labels.items() <= s.labels.items()
        )


class StatusPort:
    def __init__(self, port):
        self.port = port

    async def get(self, path):
        async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
            return await http.get(f"http://127.0.0.1:{self.port}{path}")

    async def says(self, path, text):
        async def answers():
            return (response := await self.get(path)).text.strip() == text and response

        return await until(answers, 120)

    async def metrics(self):
        """The gauges are read at the first scrape, which does not wait long for them."""

        async def complete():
            found = Scraped((await self.get("/metrics")).text)
            return "catchflow_dead_letters_capped{" in found.text and found

        return await until(complete, 120)


async def status_of(process, ready=True):
    await said(process, "Health and metrics are on port")
    status = StatusPort(int(re.search(r"metrics are on port (\d+)", process.log.read_text())[1]))
    if ready:
        await status.says("/readyz", "ok")
    return status


def log_entries(process):
    """Fails unless every finished line is JSON."""
    return [json.loads(line) for line in process.log.read_text().split("\n")[:-1]]
