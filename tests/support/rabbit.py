"""A private RabbitMQ node, with a plain and a TLS listener."""

import os
import shutil
import signal
import subprocess
import time
import uuid

import aio_pika
import trustme

from catchflow.hosting.supervisor import free_port
from tests.support.waiting import until

DEBIAN_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"


class Rabbit:
    def __init__(self, folder):
        self.port, self.tls_port, epmd = free_port(), free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self.ca_file, self._log = folder / "ca.pem", folder / "output.log"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "plugins").write_text("[].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"listeners.ssl.1 = 127.0.0.1:{self.tls_port}\n"
            f"ssl_options.cacertfile = {self.ca_file}\n"
            f"ssl_options.certfile = {folder}/server.pem\n"
            f"ssl_options.keyfile = {folder}/server.pem\n"
        )
        self._env = os.environ | {
            "HOME": str(folder),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            "ERL_EPMD_PORT": str(epmd),
        }
        # Our own, or Erlang would leave one behind as a daemon.
        self._epmd = subprocess.Popen(["epmd", "-port", str(epmd)], stderr=subprocess.DEVNULL)
        self.start()

    def start(self):
        server = DEBIAN_SERVER if os.path.exists(DEBIAN_SERVER) else shutil.which("rabbitmq-server")
        assert server, "RabbitMQ is not installed; `make test` installs it"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [server], env=self._env, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + 120
        # Its ports open before it takes connections.
        while "completed with" not in self._log.read_text():
            assert self._process.poll() is None and time.monotonic() < deadline, self._log.read_text()
            time.sleep(0.1)

    def signal(self, number):
        os.killpg(self._process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self._process.wait()

    def close(self):
        self.kill()
        self._epmd.kill()
        self._epmd.wait()

    async def queue(self, exchange=None, routing_key=None):
        """Declare a durable queue, bound to a direct exchange if one is named, and return its name."""
        name = f"queue-{uuid.uuid4().hex[:8]}"
        async with await aio_pika.connect(self.url) as connection:
            channel = await connection.channel()
            queue = await channel.declare_queue(name, durable=True)
            if exchange:
                if not exchange.startswith("amq."):
                    await channel.declare_exchange(exchange, durable=True)
                await queue.bind(exchange, routing_key)
        return name

    async def messages(self, name, at_least=0):
        """Take all of a queue's messages, once it has had `at_least`."""
        found = []
        async with await aio_pika.connect(self.url) as connection:
            queue = await (await connection.channel()).get_queue(name)

            async def take():
                while message := await queue.get(no_ack=True, fail=False):
                    found.append(message)
                return len(found) >= at_least

            await until(take)
        return found
