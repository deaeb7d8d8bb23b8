#!/usr/bin/python3
"""Adds the apt repository that has Salt. cloud-init runs this at every boot, and it acts until it has succeeded once."""

import base64
import json
import os
import sys
import time

WORK = json.loads(base64.b64decode("@WORK@"))
DONE = os.path.abspath(__file__) + ".done"


def write(path: str, content: bytes, mode: int) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)


def download(url: str) -> bytes:
    import urllib.request

    for _ in range(6):
        try:
            with urllib.request.urlopen(url, timeout=15) as answer:
                return bytes(answer.read())
        except OSError as error:
            print("muster: cannot fetch the key of Salt's repository:", error, file=sys.stderr)
            time.sleep(5)
    sys.exit(1)


if not os.path.exists(DONE):
    os.umask(0o022)
    for path, url in WORK["downloads"].items():
        write(path, download(url), 0o644)
    for path, text in WORK["files"].items():
        write(path, text.encode(), 0o644)
    for path, text in WORK["secrets"].items():
        write(path, text.encode(), 0o600)
    write(DONE, b"", 0o600)
