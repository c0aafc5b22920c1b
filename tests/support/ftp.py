"""Real FTP, FTPS and SFTP servers on a folder. The login is `bot` and PASSWORD."""

import threading
from contextlib import asynccontextmanager, contextmanager

import asyncssh
import trustme
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

PASSWORD = "ftp-pass-4711"
LOGIN = f"auth: {{basic: {{username: bot, password: {PASSWORD}}}}}"


@contextmanager
def ftp_server(root, ca_file=None, rights="elradfmw", **overrides):
    """Gives its URL. With `ca_file` it demands TLS, and writes its authority there."""
    authorizer = DummyAuthorizer()
    authorizer.add_user("bot", PASSWORD, str(root), perm=rights)
    settings = {"authorizer": authorizer, "auth_failed_timeout": 0.001} | overrides
    if ca_file:
        authority, certificate = trustme.CA(), ca_file.with_name("server.pem")
        authority.cert_pem.write_to_path(ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        settings |= {"certfile": str(certificate), "tls_control_required": True, "tls_data_required": True}
    handler = type("Handler", (TLS_FTPHandler if ca_file else FTPHandler,), settings)
    server, done = FTPServer(("127.0.0.1", 0), handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not done.is_set():
            server.ioloop.loop(timeout=0.01, blocking=False)
        server.close_all()

    url = f"{'ftps' if ca_file else 'ftp'}://127.0.0.1:{server.address[1]}"
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield url
    finally:
        done.set()
        thread.join()


@asynccontextmanager
async def sftp_server(root, client_key=None):
    """Gives its URL, its public key, and the list of the passwords that it was sent."""
    key, passwords = asyncssh.generate_private_key("ssh-ed25519"), []

    class Logins(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            passwords.append(password)
            return (username, password) == ("bot", PASSWORD)

        def public_key_auth_supported(self):
            return True

        def validate_public_key(self, username, offered):
            return bool(client_key) and offered.public_data == client_key.public_data

    async with asyncssh.listen(
        "127.0.0.1",
        0,
        server_factory=Logins,
        server_host_keys=[key],
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
    ) as server:
        yield f"sftp://127.0.0.1:{server.get_port()}", key.export_public_key().decode().strip(), passwords
