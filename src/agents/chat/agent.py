"""Our own small agent: one shell tool, for any OpenAI-compatible endpoint."""

import json
import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from agents.chat.conversation import Conversation, shortened
from agents.chat.replies import HOW_TO_CALL, THOUGHT_FIELDS, TOOL, Call, Reply
from harness import Installation, ModelAgent, ModelSettings, ProviderError, RequestRefused, Session

_SYSTEM = """\
You work alone, in a Linux shell. Nobody will answer questions. {how}
Each command starts in your workspace, in a new shell. Files there last; variables and background processes do not.
A command is ended after {seconds:g} seconds."""
_HOW = {
    "native": f"Run commands with the tool `{TOOL}`.",
    "text": "To run a command, write it in a block like this, and stop. You will see its output.\n```bash\nls\n```",
}
_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_TOOLS = [{"type": "function", "function": {"name": TOOL, "description": "Run a bash script.", "parameters": _SCHEMA}}]
_NO_TOOLS = re.compile(r"support.{0,20}tool|tool.{0,40}(requires|not supported)", re.IGNORECASE)
_NO_THOUGHTS = re.compile(r"(?!.*(missing|must be passed)).*reasoning(?!.effort)", re.IGNORECASE)
_MOST_FAULTS_IN_A_ROW = 4
_CHARACTERS_A_TOKEN = 3  # Few, as code and boards take many tokens.
_SHARE_KEPT = 0.7


class ChatSettings(ModelSettings):
    tools: Literal["auto", "native", "text"] = "auto"
    """Tool calls, or bash blocks in the text for a model that has none; `auto` falls back if a server refuses tools."""
    context_window: PositiveInt | None = None
    """In tokens. Set it for a server that cuts a long conversation without a word, as Ollama does."""
    max_reply_tokens: PositiveInt | None = None
    """The longest reply; null for the server's own limit."""
    temperature: Annotated[float, Field(ge=0, le=10)] | None = None
    """Null for the server's default."""
    tool_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 600.0
    """How long one command may run."""
    max_output_chars: Annotated[int, Field(ge=200)] = 12_000
    """How much of a command's output the model is shown."""
    request: dict[str, Any] = Field(default={})
    """More fields for every request: +agent.request.top_p=0.9."""


class Chat(ModelAgent[ChatSettings]):
    """A shell-tool loop for any OpenAI-compatible endpoint: vLLM, llama.cpp, Ollama or a hosted one."""

    settings_class = ChatSettings

    def __init__(self, settings: ChatSettings, session: Session) -> None:
        super().__init__(settings, session)
        self._client = self.connect()
        self._conversation = Conversation(session.state_folder / "conversation.json")
        self._length_field, self._takes_thoughts = "max_tokens", True
        if not self._conversation.messages:
            self._begin("text" if settings.tools == "text" else "native")

    @classmethod
    def api(cls, settings: ChatSettings) -> Literal["chat"]:
        return "chat"

    @classmethod
    def installation(cls, settings: ChatSettings) -> Installation:
        return Installation(Path(sys.executable), version("playfield"))

    @classmethod
    def additions(cls, settings: ChatSettings) -> dict[str, Any]:
        own = {"reasoning_effort": settings.effort, "temperature": settings.temperature}
        return {name: value for name, value in own.items() if value is not None} | settings.request

    def _begin(self, tools: str) -> None:
        system = _SYSTEM.format(how=_HOW[tools], seconds=self.settings.tool_seconds)
        opening = self._conversation.messages[1:] or [{"role": "user", "content": self.session.prompt}]
        self._conversation.messages, self._conversation.tools = [{"role": "system", "content": system}, *opening], tools
        self.session.describe(tools=tools)

    def turn(self, message: str) -> bool:
        conversation, faults = self._conversation, 0
        conversation.add({"role": "user", "content": message})
        while faults < _MOST_FAULTS_IN_A_ROW:
            reply = self._ask()
            is_native = conversation.tools == "native"
            calls = reply.native_calls() if is_native else reply.fenced_calls()
            if reply.reasoning.strip():
                self.session.record("reasoning", text=reply.reasoning)
            if reply.text.strip():
                self.session.record("message", role="assistant", text=reply.text)
            sent = {"tool_calls": [call.as_sent() for call in calls]} if is_native and calls else {}
            # A model that reasons between calls needs that back: without it some do worse, and some servers refuse.
            thoughts = reply.thoughts if is_native and self._takes_thoughts else {}
            text = reply.text or ("" if sent else "(nothing)")
            conversation.add({"role": "assistant", "content": text, **sent, **thoughts})
            if not calls:
                break
            for call in calls:
                to = {"role": "tool", "tool_call_id": call.id} if is_native else {"role": "user"}
                conversation.add(to | {"content": self._carry_out(call, reply)})
            faults = faults + 1 if all(call.fault for call in calls) else 0
        return True

    def _carry_out(self, call: Call, reply: Reply) -> str:
        if call.fault:
            self.session.record("notice", text=f"A malformed tool call: {call.fault}")
            was_cut = " Your reply was cut off at its length limit: write less at once."
            return f"{call.fault} {HOW_TO_CALL}" + was_cut * (reply.finish_reason == "length")
        result = self.session.shell(call.command, self.settings.tool_seconds)
        endings = {"timeout": f"ended after {self.settings.tool_seconds:g} seconds", "memory": "out of memory"}
        ending = endings.get(result.ended_by or "", f"exit status {result.status}")
        left = "".join(f"; {n} {name} left" for name, n in self.session.left().items() if name != "turns")
        return f"{shortened(result.output, self.settings.max_output_chars)}\n[{ending}{left.replace('_', ' ')}]"

    def _ask(self) -> Reply:
        conversation, settings = self._conversation, self.settings
        if window := settings.context_window:
            room = (window - (settings.max_reply_tokens or window // 4)) * _CHARACTERS_A_TOKEN
            if conversation.opening_size() > room:  # Or it would forget all that it did, at each request.
                advice = "Start a new run with a larger agent.context_window, or a lower agent.max_reply_tokens."
                raise ProviderError(f"the prompt and one reply do not fit {window:,} tokens. {advice}", "agent_api")
            if conversation.size() > room:
                self._make_room(_SHARE_KEPT * room / conversation.size())
        while True:
            request: dict[str, Any] = {"model": settings.model, "messages": conversation.messages, "stream": True}
            request |= {self._length_field: settings.max_reply_tokens} if settings.max_reply_tokens else {}
            reply = Reply()
            try:
                for chunk in self._client.ask(request | ({"tools": _TOOLS} if conversation.tools == "native" else {})):
                    reply.take(chunk)
            except RequestRefused as refusal:
                self._adapt(refusal)
                continue
            except (AttributeError, TypeError) as error:
                raise ProviderError(f"the server's reply is no chat completion: {json.dumps(chunk)[:200]}") from error
            reply.separate_thinking()
            return reply

    def _adapt(self, refusal: RequestRefused) -> None:
        conversation = self._conversation
        is_new = all(message["role"] != "assistant" for message in conversation.messages)
        if refusal.is_too_long:
            if not self._make_room(_SHARE_KEPT):
                advice = "Give the server a larger context, or lower agent.max_reply_tokens."
                raise ProviderError(f"the prompt alone does not fit the model ({refusal}). {advice}", "agent_api")
        elif "max_completion_tokens" in str(refusal) and self._length_field == "max_tokens":
            self._length_field = "max_completion_tokens"  # OpenAI's reasoning models take no other.
        elif _NO_THOUGHTS.match(str(refusal)) and conversation.forget(THOUGHT_FIELDS):
            self.session.record(
                "notice", text="The server does not take the model's reasoning back, so it is left out."
            )
            self._takes_thoughts = False
        elif (
            is_new
            and self.settings.tools == "auto"
            and conversation.tools == "native"
            and _NO_TOOLS.search(str(refusal))
        ):
            self.session.record("notice", text="The server takes no tools, so commands are written as bash blocks.")
            self._begin("text")
        else:
            raise refusal

    def _make_room(self, share: float) -> bool:
        before = self._conversation.size()
        if has_shrunk := self._conversation.shrink(share):
            after = self._conversation.size()
            self.session.record("notice", text=f"The context was full: cut from {before:,} to {after:,} characters.")
        return has_shrunk

    def close(self) -> None:
        self._client.close()
