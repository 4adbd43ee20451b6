"""A stand-in for a model, on port 8081 or the one given. It follows a script: the order, the parcel, the answer."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


def reply_to(request):
    match [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]:
        case [order, parcel]:
            text = f"Your {order['item']} is at {parcel['at']}, and is due on {parcel['due']}."
            return completion({"content": text}, "stop")
        case [order]:
            return tool_call("track_parcel", order["parcel"])
        case _:
            return tool_call("find_order", "A-1042")


def tool_call(name, key):
    function = {"name": name, "arguments": json.dumps({"id": key})}
    return completion({"tool_calls": [{"id": f"call_{name}", "type": "function", "function": function}]}, "tool_calls")


def completion(message, finish):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return {"id": "scripted", "object": "chat.completion", "created": 0, "model": "scripted", "choices": [choice]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.dumps(reply_to(json.loads(self.rfile.read(int(self.headers["content-length"]))))).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8081), Handler).serve_forever()
