"""Writes the trace of a server that replays one CUDA graph for each of many small chunks."""

import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

RANKS = 8
MEMBERS = 4
SEGMENTS = 8
START_NS = 10**12
UNIX_START_NS = 1_800_000_000 * 10**9
# Stands for the rank in a segment's text, which is otherwise the same on all.
RANK = "@"


@dataclass
class Chunk:
    start_ns: int
    ms: float
    # Each request's id, and the length of its prompt, which all fits in the chunk.
    prompts: dict[str, int]

    def end_ns(self) -> int:
        return self.start_ns + int(self.ms * 1e6)


def line(phase: str, **keys: object) -> str:
    return json.dumps({"phase": phase, **keys}, separators=(",", ":")) + "\n"


def chunks(count: int, pause_ms: float) -> Iterator[Chunk]:
    numbers = random.Random(1)
    now = START_NS
    for _ in range(count):
        prompts = {f"{numbers.getrandbits(96):024x}": numbers.randint(20, 600) for _ in range(MEMBERS)}
        ms = (2 + sum(prompts.values()) / 100) * math.exp(numbers.gauss(0, 0.05))
        chunk = Chunk(now, round(ms, 4), prompts)
        yield chunk
        now = chunk.end_ns() + int(pause_ms * 1e6)


def rows_of(chunk: Chunk, step: int) -> str:
    members: list[dict[str, object]] = []
    row = 0
    for request, tokens in chunk.prompts.items():
        names = {"request": request, "chunk": f"{request}:0:{tokens}:0"}
        rows = {"batch_row_start": row, "batch_row_end": row + tokens}
        members.append({**names, "prefix_tokens": 0, "new_tokens": tokens, **rows})
        row += tokens
    own = {"rank": RANK, "step": step}
    start = chunk.start_ns
    on_card = {"cuda_ms": chunk.ms, "cuda_start_ns": start + 10**6, "stream": 7}
    replay = {"event": 2 * step + 1, "parent": 2 * step, "thread": 1, "host_start_ns": start + 2000}
    decodes = {"decode_tokens": 0, "decode_context_tokens": 0}
    return (
        line("chunk.begin", **own, host_start_ns=start, **decodes, members=members)
        + line("graph.replay", **own, **replay, wall_ms=0.0015, **on_card)
        + line("chunk.total", **own, event=2 * step, thread=1, host_start_ns=start, wall_ms=1.0, **on_card)
        + line("chunk.end", **own, host_end_ns=start + 10**6, spans=2, pending_events=0)
    )


def request_rows_of(chunk: Chunk) -> str:
    times = {
        "arrived": chunk.start_ns - 900_000,
        "queued": chunk.start_ns - 500_000,
        "scheduled": chunk.start_ns - 100_000,
        "first_token": chunk.end_ns() + 1_050_000,
        "finished": chunk.end_ns() + 1_090_000,
    }
    return "".join(
        line("trace.request", request=request, state=state, host_start_ns=ns, prompt_tokens=tokens)
        for state, ns in times.items()
        for request, tokens in chunk.prompts.items()
    )


def write(folder: Path, count: int, pause_ms: float = 2, has_front_end: bool = False) -> float:
    """Returns the Unix time at which the last chunk ended."""
    folder.mkdir()
    origin = {"format": 1, "run": "long", "host": "h", "unix_ns": UNIX_START_NS, "host_start_ns": START_NS}
    texts: list[str] = []
    request_texts = [line("trace.open", **origin, pid=1)]
    segment = 0
    written = 0
    for step, chunk in enumerate(chunks(count, pause_ms)):
        texts.append(rows_of(chunk, step))
        if has_front_end:
            request_texts.append(request_rows_of(chunk))
        if (step + 1) * SEGMENTS // count == segment:
            continue
        head = line(
            "trace.open", rank=RANK, **origin, pid=RANK, world_size=RANKS, segment=segment, written=written
        )
        written = 2 * (step + 1)
        if step + 1 == count:
            texts.append(
                line("trace.close", rank=RANK, written=written, lost=0, pt_host_end_ns=chunk.end_ns())
            )
        text = head + "".join(texts)
        for rank in range(RANKS):
            name = f"prefill-r{rank}-p{rank}{f'.{segment}' if segment else ''}.jsonl"
            (folder / name).write_text(text.replace(f'"{RANK}"', str(rank)))
        texts.clear()
        segment += 1
    if has_front_end:
        request_texts.append(line("trace.close", written=0, lost=0, pt_request_rows=5 * MEMBERS * count))
        (folder / "requests-p1.jsonl").write_text("".join(request_texts))
    return (UNIX_START_NS + chunk.end_ns() - START_NS) / 1e9
