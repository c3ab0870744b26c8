"""An external key provider and method for the tests: `external.py keys|encrypt|decrypt`.

Each run adds its mode to the file that CALLS names. While that file's sibling `down` exists, it fails.
"""

import base64
import hashlib
import json
import os
import sys
from pathlib import Path


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def key_for(salt: str) -> str:
    return encoded(hashlib.sha256(salt.encode()).digest())


def main() -> None:
    mode = sys.argv[1]
    calls = Path(os.environ["CALLS"])
    with calls.open("a") as log:
        print(mode, file=log)
    if calls.with_name("down").exists():
        sys.exit("the key service is down")
    kind = "Key-Provider" if mode == "keys" else "Encryption-Method"
    print(json.dumps({"magic": f"OpenTofu-External-{kind}", "version": 1}), flush=True)
    request = json.load(sys.stdin)
    if mode == "keys":
        salt = os.urandom(8).hex()
        keys = {"encryption_key": key_for(salt)}
        if stored := request["external_data"]:
            keys["decryption_key"] = key_for(stored["salt"])
        json.dump({"keys": keys, "meta": {"external_data": {"salt": salt}}}, sys.stdout)
        return
    payload = base64.b64decode(request["payload"])
    stream = hashlib.shake_256(base64.b64decode(request["key"])).digest(len(payload))
    mixed = bytes(a ^ b for a, b in zip(payload, stream, strict=True))
    json.dump({"payload": encoded(mixed)}, sys.stdout)


main()
