"""`--recipe torch`, on models that no recipe knows."""

import sys
import textwrap

import pytest

MODELS = """
import time, torch
from torch import nn

class Mixer(nn.Linear):
    delay = 0
    def forward(self, x):
        if self.delay:
            time.sleep(self.delay)
        return super().forward(x)

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.mix, self.drop = nn.LayerNorm(16), Mixer(16, 16), nn.Dropout()
        self.widen = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))
    # As the layers of transformers do. torch.compile then traces through PyTorch's own `__call__`.
    def __call__(self, x):
        return super().__call__(x)
    def forward(self, x):
        return x + self.widen(self.drop(self.mix(self.before(x))))

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(50, 16), nn.Linear(16, 50)
        self.body = nn.ModuleDict({"blocks": nn.ModuleList(Block() for _ in range(4))})
    def forward(self, tokens):
        x = self.table(tokens)
        for block in self.body["blocks"]:
            x = block(x)
        return self.head(x)

torch.manual_seed(0)
model, tokens = Model().eval(), torch.randint(50, (2, 12))
blocks = model.body["blocks"]
"""


def off_and_on(work, code):
    script = work.write("script.py", MODELS + textwrap.dedent(code))
    off = work.start(sys.executable, script)
    on = work.start(
        "prefill-trace", "run", "--recipe=torch", "--", sys.executable, script, XDG_CACHE_HOME=work.folder
    )
    assert on.stdout == off.stdout != ""
    return on


def shapes(run):
    return [[member["new_tokens"] for member in members] for members in run.column("chunk.begin", "members")]


@pytest.mark.alone
def test_a_planted_delay_is_found_in_its_layer_and_under_its_own_name(work):
    on = off_and_on(
        work,
        """
        blocks[2].mix.delay = 0.1
        for _ in range(8):
            logits = model(tokens)
            print(nn.CrossEntropyLoss()(logits.flatten(0, 1), tokens.flatten()).item())
    """,
    )
    assert on.warnings == [] and shapes(on) == [[12, 12]] * 8
    report = on.report()
    assert (report["problems"], report["setup"]["model"]) == ([], "Model")
    for layer in report["by_layer"]:
        assert {phase["phase"] for phase in layer["phases"]} == {"layer", "before", "mix", "widen"}
    assert on.column("layer", "layer") == [0, 1, 2, 3] * 8 and on.parents("head") == ["chunk.total"] * 8
    (slow,) = (finding["text"] for finding in report["findings"] if finding["kind"] == "slow_layer")
    assert slow.startswith("Layer 2 is slow") and " in mix as " in slow


def test_pytorchs_own_models_and_one_with_no_blocks(work):
    on = off_and_on(
        work,
        """
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, dropout=0)
        print(nn.TransformerEncoder(layer, 3)(torch.ones(1, 7, 16)).sum().item())
        print(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())(torch.ones(2, 3, 8, 8)).sum().item())
    """,
    )
    assert shapes(on) == [[7], [1, 1]]
    assert on.column("self_attn", "layer") == [0, 1, 2] and on.column("Conv2d", "step") == [1]


def test_a_model_is_left_as_it_was_and_is_freed_at_once(work):
    on = off_and_on(
        work,
        """
        import copy, gc, pickle, sys, traceback, weakref
        gc.disable()
        copies = []
        hook = model.head.register_forward_hook(lambda *_: copies.append(copy.deepcopy(blocks[0])))
        model(tokens).sum().backward()
        hook.remove()
        try:
            model(tokens + 100)
        except IndexError:
            frames = traceback.extract_tb(sys.exc_info()[2])
            print([frame.line for frame in frames if frame.name == "_call_impl"])
        print([list(vars(module)) for module in [*model.modules(), *copies[0].modules()]])
        print(len(pickle.dumps(model)), blocks[0].mix.weight.grad.sum().item())
        blocks[1].mix = nn.Linear(16, 16)
        model(tokens)
        weight = weakref.ref(blocks[0].mix.weight)
        del model, blocks, hook
        print(weight())
    """,
    )
    assert on.stdout.endswith("None\n")
    assert on.column("chunk.total", "failed") == [None, True, None]
    assert on.column("mix", "layer") == [0, 1, 2, 3] * 2


COMPILING = {
    "the model": ("model = compile(model)", 0),
    "in place": ("model.compile(backend=backend, fullgraph=True)", 0),
    "its forward": ("model.forward = compile(model.forward)", 0),
    "each block": ("for block in blocks: block.compile(backend=backend, fullgraph=True)", 4),
    "after a first run": ("model(tokens); model.forward = compile(model.forward)", 0),
    "each block, after a first run": (
        "model(tokens); blocks._modules.update({name: compile(b) for name, b in blocks.named_children()})",
        4,
    ),
    "with breaks": (
        "Mixer.forward = torch.compiler.disable(Mixer.forward); "
        "model = torch.compile(model, backend=backend)",
        0,
    ),
}


@pytest.mark.parametrize("way", COMPILING)
def test_torch_compile_makes_the_same_graphs(work, way):
    compiling, layers = COMPILING[way]
    on = off_and_on(
        work,
        f"""
        def backend(graph, inputs):
            print("graph", [getattr(node.target, "__name__", node.op) for node in graph.graph.nodes])
            return graph
        compile = lambda what: torch.compile(what, backend=backend, fullgraph=True)
        {compiling}
        for _ in range(2):
            print(model(tokens).sum().item())
        # Outside a chunk no probe is on. Code that was compiled with one on would be compiled again.
        print(model.forward(tokens).sum().item() if {way!r}.endswith("first run") else "")
    """,
    )
    assert on.stdout.startswith("graph") and on.warnings == []
    # Any later chunks are of blocks that `forward` called with no model around them.
    last = 1 + way.endswith("after a first run")
    assert on.column("chunk.total", "step")[: last + 1] == list(range(last + 1))
    assert on.column("layer", "step").count(last) == layers
