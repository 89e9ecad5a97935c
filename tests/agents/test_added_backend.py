"""The backend that the manual shows, installed as a plugin with the very code of the page."""

import sys

import pytest

from manual import examples

PILOT = """
import json, os, pathlib, subprocess, sys, urllib.request

if "--version" in sys.argv:
    sys.exit(print("pilot 1.0"))

def tell(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)

stored = pathlib.Path.home() / "flight"
messages = json.loads(stored.read_text()) if sys.argv[-2:] == ["--resume", "flight"] else []
messages.append({"role": "user", "content": sys.stdin.read()})
while messages[-1]["role"] != "assistant":
    body = json.dumps({"model": sys.argv[2], "messages": messages}).encode()
    key = {"authorization": "Bearer " + os.environ["PILOT_KEY"]}
    request = urllib.request.Request(os.environ["PILOT_URL"] + "/chat/completions", body, key)
    messages.append(reply := json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    tell("said", conversation="flight", text=reply["content"])
    for call in reply.get("tool_calls", []):
        tell("call", id=call["id"], command=(command := json.loads(call["function"]["arguments"])["command"]))
        status, output = subprocess.getstatusoutput(command)
        tell("result", id=call["id"], output=output, status=status)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
stored.write_text(json.dumps(messages))
tell("end")
"""


@pytest.mark.slow
def test_the_example_of_the_docs_passes_agentcheck(lab):
    code, config = (examples("reference/plugins.md", "A code-writing agent", kind)[0] for kind in ("python", "yaml"))
    files = {
        "pilot/__init__.py": code + '\nCONF = __import__("pathlib").Path(__file__).parent / "conf"\n',
        "pilot/conf/agent/pilot.yaml": config,
    }
    site = lab.install(
        "pilot", "[playfield.agents]\npilot = pilot:Pilot\n[playfield.configs]\npilot = pilot:CONF", files
    )
    program = lab.write("bin/pilot", f"#!{sys.executable}{PILOT}")
    program.chmod(0o755)

    check = lab.json("agentcheck", "agent=pilot", PYTHONPATH=site, PATH=f"{program.parent}:/usr/bin:/bin")["agents"]

    assert [check["pilot"][name] for name in ("version", "bare", "sandboxed")] == ["1.0", True, True]
