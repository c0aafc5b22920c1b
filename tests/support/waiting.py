import asyncio
import inspect
import time


async def until(condition, timeout=60):
    """Wait for a sync or async function to give something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        found = condition()
        found = await found if inspect.isawaitable(found) else found
        if found:
            return found
        assert time.monotonic() < deadline, (
            f"still not true after {timeout}s: {inspect.getsource(getattr(condition, 'func', condition))}"
        )
        await asyncio.sleep(0.05)
