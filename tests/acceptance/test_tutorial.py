"""docs/tutorial.md works as it is written, from the first file on. test_installing.py covers `pip install`."""

import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import httpx
import pytest

from catchflow.hosting.supervisor import free_port, listens
from tests.support.pages import Reader, blocks, commands
from tests.support.server import said
from tests.support.waiting import until


def save(folder, code):
    """A block's first line names its file, and says if it is an addition."""
    is_addition, name = re.match(r"# (at the end of )?(\S+)\n", code).groups()
    with (folder / name).open("a" if is_addition else "x") as file:
        file.write(code)


async def open_the_console(flows):
    server = flows.spawn("dev", ".", CATCHFLOW_PORT="0")
    await said(server, "The console is at ")
    url = re.search(r"The console is at (\S+),", server.log.read_text())[1]
    return httpx.get(f"{url}/runs", trust_env=False, timeout=120).text


@pytest.mark.timeout(900)
async def test_each_command_prints_what_the_page_shows(embedded, tmp_path):
    port, shop_log, list_of_runs = free_port(), tmp_path / "shop.log", ""
    reader = Reader(embedded, "tutorial.md", {"8099": str(port)})
    with ExitStack() as stack:
        for language, code in blocks(reader.text):
            if language in ("python", "yaml"):
                save(embedded.folder, code)
            elif language == "text":
                reader.expect(
                    await until(lambda: "".join(re.findall("ALERT.*\n", shop_log.read_text()))), code
                )
            for command, shown in commands(code):
                if command == "python3 shop.py":
                    log = stack.enter_context(shop_log.open("w"))
                    shop = subprocess.Popen(
                        [sys.executable, "shop.py"], cwd=embedded.folder, stdout=log, stderr=log
                    )
                    stack.enter_context(shop)
                    stack.callback(shop.kill)
                    await until(lambda: listens(port))
                elif command == "catchflow dev .":
                    list_of_runs = await open_the_console(embedded)
                else:
                    reader.expect(reader.type(command).stdout, shown)
    posts = Counter(re.findall(r'POST (/\w+) \S+" 200', shop_log.read_text()))
    assert posts == {"/parcels": 4, "/invoices": 4, "/alerts": 2}
    assert "~resume-" in list_of_runs
