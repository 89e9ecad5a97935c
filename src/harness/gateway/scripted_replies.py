"""A scripted reply in the words of each API."""

import json
from dataclasses import dataclass
from typing import Any

from harness.gateway.provider import Usage

Document = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    name: str
    """Makes its ids unique."""
    model: str
    usage: Usage
    reasoning: str
    text: str
    commands: list[str]
    tools: set[str]
    """The names of those that the request offers."""

    @property
    def shell(self) -> str:
        return next((name for name in ("Bash", "exec_command", "exec") if name in self.tools), "shell")


def messages(reply: Reply) -> tuple[Document, list[Document]]:
    """The reply as one document, and as a stream's events."""
    blocks: list[Document] = [{"type": "thinking", "thinking": reply.reasoning, "signature": "c2ln"}]
    blocks.append({"type": "text", "text": reply.text})
    for number, command in enumerate(reply.commands):
        call = {"id": f"toolu_{reply.name}_{number}", "name": reply.shell, "input": {"command": command}}
        blocks.append({"type": "tool_use", **call})
    usage = {
        "input_tokens": reply.usage.input_tokens,
        "cache_read_input_tokens": reply.usage.cache_read_tokens,
        "cache_creation_input_tokens": reply.usage.cache_write_tokens,
    }
    head = {"id": f"msg_{reply.name}", "type": "message", "role": "assistant", "model": reply.model}
    ending = {"stop_reason": "tool_use" if reply.commands else "end_turn", "stop_sequence": None}
    output = {"output_tokens": reply.usage.output_tokens}
    events: list[Document] = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}
    ]
    for index, block in enumerate(blocks):
        if (kind := block["type"]) == "tool_use":
            start: Document = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            start, deltas = {"type": kind, kind: ""}, [{"type": f"{kind}_delta", kind: block[kind]}]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": ending, "usage": output}, {"type": "message_stop"}]
    return head | ending | {"content": blocks, "usage": usage | output}, events


def responses(reply: Reply) -> tuple[Document, list[Document]]:
    said = {"role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
    items: list[Document] = [
        {"type": "reasoning", "id": f"rs_{reply.name}", "summary": [{"type": "summary_text", "text": reply.reasoning}]},
        {"type": "message", "id": f"msg_{reply.name}", **said},
    ]
    for number, command in enumerate(reply.commands):
        call = {"call_id": f"call_{reply.name}_{number}", "name": reply.shell}
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30_000})
        if reply.shell == "exec":
            program = f'// @exec: {{"yield_time_ms": 30000}}\ntext(await tools.exec_command({arguments}))'
            items.append({"type": "custom_tool_call", **call, "input": program})
        else:
            items.append({"type": "function_call", **call, "arguments": arguments})
    head = {"id": f"resp_{reply.name}", "object": "response", "model": reply.model}
    whole = head | {"status": "completed", "output": items, "usage": _openai_usage(reply.usage, "input", "output")}
    events: list[Document] = [{"type": "response.created", "response": head}]
    events += [{"type": "response.output_item.done", "item": item} for item in items]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def chat(reply: Reply) -> tuple[Document, list[Document]]:
    functions = [{"name": reply.shell, "arguments": json.dumps({"command": command})} for command in reply.commands]
    return chat_with_calls(reply, functions)


def chat_with_calls(reply: Reply, functions: list[Document]) -> tuple[Document, list[Document]]:
    calls = [
        {"index": number, "id": f"call_{reply.name}_{number}", "type": "function", "function": function}
        for number, function in enumerate(functions)
    ]
    parts: list[Document] = [{"role": "assistant"}, {"reasoning_content": reply.reasoning}, {"content": reply.text}]
    parts += [{"tool_calls": calls}] if calls else []
    head = {"id": f"chat_{reply.name}", "object": "chat.completion.chunk", "created": 0, "model": reply.model}
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"usage": _openai_usage(reply.usage, "prompt", "completion")}
    events = [head | {"choices": [{"index": 0, "delta": part}]} for part in parts]
    events += [head | {"choices": [ending | {"delta": {}}]}, head | {"choices": []} | usage]
    message = {name: value for part in parts for name, value in part.items()}
    return head | {"object": "chat.completion", "choices": [ending | {"message": message}]} | usage, events


def _openai_usage(usage: Usage, given: str, said: str) -> Document:
    return {
        f"{given}_tokens": usage.tokens - usage.output_tokens,
        f"{given}_tokens_details": {"cached_tokens": usage.cache_read_tokens},
        f"{said}_tokens": usage.output_tokens,
        f"{said}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.tokens,
    }
