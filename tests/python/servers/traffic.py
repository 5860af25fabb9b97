"""Sends requests over HTTP, and keeps what the client itself saw: the truth that traces are held to."""

import http.client
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from server import MODEL_NAME, PATIENCE_SECONDS


@dataclass
class Exchange:
    """Times are on the monotonic clock, which the server's processes share."""

    name: str
    sent_ns: int = 0
    first_token_ns: int | None = None
    ended_ns: int | None = None
    id: str | None = None
    text: str = ""
    usage: dict | None = None
    has_first_token: threading.Event = field(default_factory=threading.Event)

    @property
    def ttft_ms(self):
        return (self.first_token_ns - self.sent_ns) / 1e6

    @property
    def cached_tokens(self):
        return (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0


def tokens(seed, count):
    return random.Random(seed).choices(range(1000, 40_000), k=count)


def post(port, prompt, new_tokens, headers=None, **settings):
    """Returns the open connection. A text prompt goes to the chat route."""
    body = {"model": MODEL_NAME, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}, **settings}
    is_chat = isinstance(prompt, str)
    body |= {"messages": [{"role": "user", "content": prompt}]} if is_chat else {"prompt": prompt}
    route = "/v1/chat/completions" if is_chat else "/v1/completions"
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    connection.request(
        "POST", route, json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
    )
    return connection


def send(port, exchange, prompt, new_tokens, *, headers=None, hang_up=None, **settings):
    """Once the event `hang_up` is set, the client leaves."""
    exchange.sent_ns = time.monotonic_ns()
    connection = post(port, prompt, new_tokens, headers, **settings)
    try:
        response = connection.getresponse()
        assert response.status == 200, response.read()
        for line in response:
            if line.startswith(b"data: {"):
                _take_event(exchange, json.loads(line.removeprefix(b"data: ")))
            if hang_up and hang_up.is_set():
                break
        exchange.ended_ns = time.monotonic_ns()
    finally:
        exchange.has_first_token.set()
        connection.close()
    return exchange


def _take_event(exchange, event):
    exchange.id = event["id"]
    exchange.usage = event.get("usage") or exchange.usage
    for choice in event["choices"]:
        delta = choice.get("delta", {})
        text = choice.get("text") or delta.get("content") or ""
        exchange.text += text
        # A chat opens with an event that names the role, and has no token.
        if text or not delta.get("role"):
            exchange.first_token_ns = exchange.first_token_ns or time.monotonic_ns()
            exchange.has_first_token.set()


def send_mix(port):
    """Every prompt has a length of its own, by which its chunks can be told from the others'."""
    # The web framework prepares a route at its first request, before the engine sees that request.
    for prompt in [tokens("warm-up", 5), "Warm up."]:
        send(port, Exchange("warm-up"), prompt, 1)
    system = tokens("system", 600)
    done = [
        send(port, Exchange("cold"), system + tokens("cold", 50), 4),
        send(port, Exchange("cache hit"), system + tokens("hit", 61), 4),
        send(port, Exchange("short"), tokens("short", 20), 4),
        send(
            port, Exchange("own id"), tokens("own", 30), 4, headers={"X-Request-Id": "chosen-by-the-client"}
        ),
        send(port, Exchange("chat"), "Say hello to the engineer on call.", 8),
        send(
            port, Exchange("own chat id"), "Say it again.", 4, headers={"X-Request-Id": "chat-of-the-client"}
        ),
    ]
    # Long prompts arrive while another request decodes, and a short one comes behind them.
    with ThreadPoolExecutor(4) as pool:
        decoder = Exchange("decoder")
        running = [pool.submit(send, port, decoder, tokens("decoder", 16), 96)]
        decoder.has_first_token.wait()
        for name, length in [("long", 900), ("longer", 950), ("short behind", 21)]:
            running.append(pool.submit(send, port, Exchange(name), tokens(name, length), 4))
        done += [request.result() for request in running]
    return {exchange.name: exchange for exchange in done}
