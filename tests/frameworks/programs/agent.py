"""The program that Playhead runs: agent.py PORT FRAMEWORK SHAPE API MODE ORDER... `worker.py` does the work."""

import json
import os
import socket
import sys

environment = {name: os.environ[name] for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")}
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as worker:
    worker.sendall(json.dumps([sys.argv[2:], environment]).encode() + b"\n")
    status, output = json.load(worker.makefile())
print(output)
sys.exit(status)
