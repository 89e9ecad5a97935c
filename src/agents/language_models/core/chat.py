"""Between dialogues and token ids, under the model's own chat template."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateError

Messages = Sequence[Mapping[str, str]]

_MARK = "a1b2c3"


class Example(NamedTuple):
    ids: list[int]
    trained: list[bool]
    """For each token, whether the loss is taken on it."""
    advantage: float = 0.0
    old: list[float] | None = None
    """The log-probability of each trained token under the model that sampled it."""


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._takes_system = True
        turn = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
        try:
            self._render([{"role": "system", "content": "!"}, *turn], False)
        except TemplateError:
            self._takes_system = False
        # Templates end a turn with a token of their own, which need not be the tokenizer's `eos_token`.
        ending = self._encode(self._render(turn, False).rpartition(_MARK)[2].lstrip())[:1]
        ending = [token for token in ending if token in tokenizer.added_tokens_decoder]
        self.stop_ids: list[int] = [*dict.fromkeys(ending + [tokenizer.eos_token_id] * bool(tokenizer.eos_token))]
        """The first is the one that is taught."""

    def prompt(self, messages: Messages, prefill: str) -> list[int]:
        text = self._render(messages, True)
        return self._encode(text if text.rstrip().endswith(prefill) else text + prefill)

    def reply_ids(self, reply: str, prefill: str) -> list[int]:
        """What a model should sample after `prompt`."""
        return self._encode(reply.removeprefix(prefill)) + self.stop_ids[:1]

    def reply_text(self, sampled: Sequence[int], prefill: str) -> str:
        ids = sampled[:-1] if sampled and sampled[-1] in self.stop_ids else sampled
        return prefill + str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _render(self, messages: Messages, to_reply: bool) -> str:
        if not self._takes_system and messages[0]["role"] == "system":
            first = {"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}
            messages = [first, *messages[2:]]
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=to_reply))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))


def examples_of(turns: Iterable[tuple[list[int], list[int]]], advantage: float = 0.0) -> list[Example]:
    """Each turn is a prompt and a reply. Turns share a sequence only where one's prompt begins with the one before.

    So every reply is trained in just the context that it was given in, even if the history was cleaned or cut.
    """
    examples: list[Example] = []
    for prompt, reply in turns:
        trained: list[bool] = []
        if examples and prompt[: len(examples[-1].ids)] == examples[-1].ids:
            trained = examples.pop().trained
        trained = trained + [False] * (len(prompt) - len(trained)) + [True] * len(reply)
        examples.append(Example(prompt + reply, trained, advantage))
    return examples
