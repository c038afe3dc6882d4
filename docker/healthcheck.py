"""Exits 0 if the gateway on FASTPROXY_DATA_DIR is ready, whatever its port and TLS."""

import http.client
import json
import os
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit


def readiness() -> int:
    described = Path(os.environ["FASTPROXY_DATA_DIR"], "gateway.json").read_bytes()
    url = urlsplit(json.loads(described)["url"])
    host = url.hostname
    if url.scheme == "https":
        # The certificate names the public host, and nothing secret is sent.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, url.port, timeout=3, context=context)
    else:
        connection = http.client.HTTPConnection(host, url.port, timeout=3)
    connection.request("GET", "/readyz")
    return connection.getresponse().status


try:
    status = readiness()
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"the gateway does not answer: {error}")
sys.exit(0 if status == 200 else f"/readyz answered {status}")
