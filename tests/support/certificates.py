import ssl

import trustme


def server_tls(folder):
    """A server's context for 127.0.0.1. Its authority is written to `ca.pem` in the folder."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context
