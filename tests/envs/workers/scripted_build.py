"""A simulator build that uses every part of the wire protocol, and breaks it on request.

It shares no code with Rollcast. The first argument names its flaw.
"""

import json
import math
import os
import socket
import struct
import sys
import time

FLAW = sys.argv[1]
SPACES = {
    "observation": [
        {"name": "eyes/left", "kind": "box", "shape": [2, 3], "dtype": "uint8"},
        {"name": "state", "kind": "box", "shape": [3], "dtype": "float64", "low": 0},
        {"name": "gear", "kind": "discrete", "n": 3, "start": -1},
        {"name": "last_action", "kind": "multi_discrete", "nvec": [2, 3], "start": [0, 5]},
        {"name": "lights", "kind": "multi_binary", "n": 2},
    ],
    "action": {"kind": "multi_discrete", "nvec": [2, 3], "start": [0, 5]},
    "masked": True,
    "metrics": ["unwanted", "age", "absent"],
}
PARTS = [
    {"name": "throttle", "kind": "box", "shape": [], "dtype": "float64"},
    {"name": "gear", "kind": "discrete", "n": 2},
    {"name": "lane", "kind": "discrete", "n": 3, "start": 5},
]
HEAVY_ACTION = {"kind": "box", "shape": [2_000_000], "low": -1, "high": 1}


def send(connection, kind, payload=b""):
    connection.sendall(struct.pack("<II", kind, len(payload)) + payload)


def observe(seed, age, worker, action=(0, 5), legal=True):
    mask = [1, 0, 0, legal, legal]
    return struct.pack("<6B3di2i2B5B", *range(6), seed, age, worker, -1, *action, 0, 1, *mask)


def connect():
    if FLAW == "quits":
        sys.exit(3)
    if FLAW == "never_connects":
        time.sleep(300)
    address = ("127.0.0.1", int(os.environ["ROLLCAST_PORT"]))
    token = os.environ["ROLLCAST_TOKEN"].encode()
    strangers = [socket.create_connection(address) for _ in range(2 * (FLAW == "strangers"))]
    for stranger in strangers[1:]:
        send(stranger, 1, struct.pack("<I", 1) + b"0" * 32)
        stranger.recv(1)
    connection = socket.create_connection(address)
    if FLAW == "garbage":
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        sys.exit(1)
    version = {"version": 3, "composite": 2}.get(FLAW, 1)
    send(connection, 1, struct.pack("<I", version) + (b"0" * 32 if FLAW == "token" else token))
    return connection, strangers


def describe(connection, envs):
    if FLAW == "oversized":
        connection.sendall(struct.pack("<II", 3, 2**32 - 1))
    elif FLAW == "not_json":
        send(connection, 3, b"{envs: 1}")
    elif FLAW == "wrong_kind":
        send(connection, 99)
    elif FLAW == "complains":
        send(connection, 10, b"no such level")
    elif FLAW.startswith("composite"):
        send(connection, 3, json.dumps(SPACES | {"envs": envs, "action": PARTS}).encode())
    elif FLAW == "deaf":
        plain = {"envs": envs, "observation": {"kind": "discrete", "n": 2}, "action": HEAVY_ACTION}
        send(connection, 3, json.dumps(plain).encode())
    else:
        send(connection, 3, json.dumps(SPACES | {"envs": envs}).encode())


def serve(connection):
    stream = connection.makefile("rb")
    while header := stream.read(8):
        kind, length = struct.unpack("<II", header)
        payload = stream.read(length)
        if kind == 2:
            wanted, worker, _ = struct.unpack_from("<III", payload)
            kwargs = json.loads(payload[12:])
            envs = min(wanted, kwargs.get("most_envs", wanted))
            seeds, ages = [0] * envs, [0] * envs
            describe(connection, envs)
        elif kind == 4 and FLAW == "deaf":
            send(connection, 5, bytes(length // 2))
            time.sleep(300)
        elif kind == 4:
            while worker == 1 and any(ages) and not os.path.exists(kwargs.get("reset_after", ".")):
                time.sleep(0.01)
            entries = list(struct.iter_unpack("<II", payload))
            for env, seed in entries:
                seeds[env], ages[env] = seed, 0
            send(connection, 5, b"".join(observe(seed, 0, worker) for _, seed in entries))
        else:
            results = b""
            layout = "<d2i" if FLAW == "composite" else "<2i"
            for env, action in enumerate(struct.iter_unpack(layout, payload)):
                ages[env] += 1
                over = ages[env] == kwargs.get("length", -9) + env
                legal = not over and FLAW != "no_legal_action"
                results += observe(seeds[env], ages[env], worker, action[-2:], legal)
                results += struct.pack("<dBB3d", sum(action), over, 0, 1, ages[env], math.nan)
            send(connection, 7, results[:-1] if FLAW == "short_results" else results)


if __name__ == "__main__":
    print("noise\n" * 100_000 if FLAW == "quits" else "", "arguments:", sys.argv[2:], flush=True)
    connection, strangers = connect()
    serve(connection)
