"""The vLLM back end, which needs a GPU, against the source of the pinned release."""

import ast
import inspect
import re
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest

from agents.language_models.core.settings import Generation
from support import ROOT

pytest.importorskip("torch")

from agents.language_models.core.vllm_sampling import VllmSampler


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """What two rounds of sampling, with training between them, ask of vLLM."""
    made = []

    class Llm:
        model_config = SimpleNamespace(max_model_len=4)

        def __init__(self, *arguments, **keywords):
            made.append(("__init__", arguments, keywords))

        def __getattr__(self, name):
            reply = SimpleNamespace(outputs=[SimpleNamespace(token_ids=(7, 2))])
            return lambda *arguments, **keywords: made.append((name, arguments, keywords)) or [reply] * 2

    def export(folder):
        folder.mkdir()
        (folder / "config.json").write_text('{"max_position_embeddings": 4}')
        made.append(("export", (), {}))

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(LLM=Llm, SamplingParams=dict))
    monkeypatch.setattr("os.environ", {})
    sampler = VllmSampler(Generation(), [2], tmp_path / "weights", export)
    for _ in range(2):
        for _ in range(2):
            assert sampler.sample([[1], [1] * 4, [1]], 1.0, 5) == [[7, 2], [], [7, 2]]
        sampler.rest()
        sampler.rest()
    return made


def test_new_weights_are_loaded_between_waking_and_sampling(calls):
    assert [name for name, *_ in calls] == [
        *("export", "__init__", "sleep"),
        *("export", "wake_up", "collective_rpc", "wake_up", "reset_prefix_cache", "generate", "generate", "sleep") * 2,
    ]
    assert calls[1][2]["max_model_len"] == 4
    assert [each["seed"] for each in calls[-2][1][1]] == [5, 7]


@pytest.mark.exhaustive
def test_every_call_fits_the_pinned_releases_signatures(calls, tmp_path, monkeypatch):
    monkeypatch.undo()
    pin = re.search(r"vllm==[\d.]+", (ROOT / "pyproject.toml").read_text())[0]
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", tmp_path, pin]
    if subprocess.run(download, check=False).returncode:
        pytest.skip(f"{pin} cannot be downloaded")
    wheel = zipfile.ZipFile(next(tmp_path.glob("vllm-*.whl")))

    def members(path, name):
        body = next(n for n in ast.parse(wheel.read(f"vllm/{path}")).body if getattr(n, "name", "") == name).body
        return {n.target.id if isinstance(n, ast.AnnAssign) else getattr(n, "name", ""): n for n in body}

    def bind(function, arguments, keywords):
        spec = function.args
        for argument in ast.walk(spec):
            argument.annotation = None
        spec.defaults = [ast.Constant(None)] * len(spec.defaults)
        spec.kw_defaults = [default and ast.Constant(None) for default in spec.kw_defaults]
        return inspect.signature(eval(f"lambda {ast.unparse(spec)}: None")).bind(None, *arguments, **keywords)

    llm, worker = members("entrypoints/llm.py", "LLM"), members("v1/worker/gpu_worker.py", "Worker")
    for name, arguments, keywords in (call for call in calls if call[0] != "export"):
        passed_on = bind(llm[name], arguments, keywords).arguments.get("kwargs", {})
        if name == "__init__":
            assert passed_on.keys() <= members("engine/arg_utils.py", "EngineArgs").keys()
        elif name == "collective_rpc":
            bind(worker[arguments[0]], (), passed_on)
        elif name == "generate":
            assert arguments[0][0].keys() <= members("inputs/llm.py", "TokensPrompt").keys()
            assert arguments[1][0].keys() <= members("sampling_params.py", "SamplingParams").keys()
    assert "self.model_config" in ast.unparse(ast.parse(wheel.read("vllm/entrypoints/llm.py")))
    assert "token_ids" in members("outputs.py", "CompletionOutput")
