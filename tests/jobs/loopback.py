"""Loopback servers that speak Lambda's and the model providers' protocols."""

import json
import signal
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Raw:
    """A reply as it is sent. With no status, the connection is closed instead."""

    status: int | None
    body: Any = None
    headers: dict = field(default_factory=dict)
    hang: bool = False
    """Never answer, and ring the attempt's alarm as its timeout would."""
    wait: float = 0


@dataclass
class Seen:
    path: str
    headers: Any
    body: Any


@contextmanager
def serving(answer):
    """Answers the URL and the list of requests. `answer` takes each request and gives a `Raw`."""
    requests, over = [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(Seen(self.path, self.headers, body))
            reply = answer(requests[-1])
            if reply.hang:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)
                over.wait()
            over.wait(reply.wait)
            if reply.status:
                raw = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
                self.send_response(reply.status)
                headers = {"Content-Type": "application/json", "Content-Length": len(raw)} | reply.headers
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(raw)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            over.set()
            server.shutdown()


@dataclass
class Say:
    """A model's turn: text, or calls of tools as (name, arguments)."""

    text: str = ""
    calls: tuple = ()
    cut_off: bool = False
    output: int = 40
    counted: bool = True
    stop: str | None = None
    """Why it ended, in the provider's own word, if not in the ordinary way."""


def call(name, /, **arguments):
    return Say(calls=((name, arguments),))


class Model:
    """Takes the turns in order, and the last for ever. Like a real one, it keeps to the limit on output."""

    def __init__(self, *turns):
        self.turns, self.usage, self.limits = list(turns), [], []

    def __call__(self, request):
        say = self.turns.pop(0) if len(self.turns) > 1 else self.turns[0]
        if isinstance(say, Raw):
            return say
        body = request.body
        names = ("maxTokens", "max_completion_tokens", "max_output_tokens", "max_tokens")
        limit = next(value for name in names if (value := body.get("inferenceConfig", body).get(name)))
        used = len(json.dumps(body)) // 5, min(say.output, limit)
        self.usage.append(used)
        self.limits.append(limit)
        calls = [(f"call_{len(self.usage)}_{n}", *each) for n, each in enumerate(say.calls)]
        write = _PROTOCOLS[request.path.partition("?")[0].rpartition("/")[2]]
        reply = write(say.text, calls, say.cut_off or say.output > limit, *used)
        if say.stop:
            _stopped(reply, say.stop)
        return Raw(200, reply if say.counted else reply | {"usage": None})


def _stopped(reply, reason):
    if "choices" in reply:
        reply["choices"][0]["finish_reason"] = reason
    elif "status" in reply:
        reply |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    else:
        reply["stopReason" if "stopReason" in reply else "stop_reason"] = reason


def _converse(text, calls, cut_off, given, output):
    uses = [{"toolUse": {"toolUseId": id, "name": name, "input": arguments}} for id, name, arguments in calls]
    return {
        "output": {"message": {"role": "assistant", "content": uses or [{"text": text}]}},
        "stopReason": "max_tokens" if cut_off else "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": given, "outputTokens": output, "totalTokens": given + output},
        "metrics": {"latencyMs": 1},
    }


def _completions(text, calls, cut_off, given, output):
    uses = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in calls
    ]
    message = {"role": "assistant", "content": text or None, "tool_calls": uses or None}
    reason = "length" if cut_off else "tool_calls" if calls else "stop"
    return {
        "id": "chat",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": given, "completion_tokens": output, "total_tokens": given + output},
    }


def _responses(text, calls, cut_off, given, output):
    uses = [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(args),
        }
        for id, name, args in calls
    ]
    content = [{"type": "output_text", "text": text, "annotations": []}]
    said = {"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": content}
    return {
        "id": "resp",
        "object": "response",
        "created_at": 1,
        "model": "gpt-4o",
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": uses or [said],
        "usage": {"input_tokens": given, "output_tokens": output, "total_tokens": given + output},
    }


def _messages(text, calls, cut_off, given, output):
    uses = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
    return {
        "id": "msg",
        "type": "message",
        "role": "assistant",
        "model": "claude-haiku-4-5",
        "content": uses or [{"type": "text", "text": text}],
        "stop_reason": "max_tokens" if cut_off else "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": given, "output_tokens": output},
    }


_PROTOCOLS = {
    "converse": _converse,
    "completions": _completions,
    "responses": _responses,
    "messages": _messages,
}
