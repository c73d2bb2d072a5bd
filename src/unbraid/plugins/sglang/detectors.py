"""`--reasoning-parser unbraid` and `--tool-call-parser unbraid`, as SGLang's two kinds of detector.

SGLang gives a detector text and nothing else. The rest reaches it through an `Exchange`, which `hooks` fills. With both
flags ours, the reasoning detector reads the whole output, and the tool detector only passes its calls on.
"""

import functools
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field
from sglang.srt.entrypoints.openai.chat_encoding_adapters import select_new_output_ids
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem
from sglang.srt.parser.reasoning_parser import BaseReasoningFormatDetector
from sglang.srt.parser.reasoning_parser import StreamingParseResult as ReasoningResult
from sglang.srt.runtime_context import get_serving
from xgrammar import StructuralTag

from unbraid.plugins.choice import Choice, Fields
from unbraid.plugins.constraints import calls_tag
from unbraid.plugins.request import Asked, policy_for
from unbraid.plugins.settings import PluginSettings, load_settings
from unbraid.plugins.sglang import logger, model
from unbraid.serving.witness import Witness
from unbraid.tokens.decoder import Decoder
from unbraid.tokens.masking import Mask


class _Sampled(Struct):
    """The ids of one choice."""

    unread: list[int] = []
    count: int = 0
    decoder: Decoder | None = None


class Exchange:
    """What one request's handler and its two detectors tell each other.

    It takes the place of the request's `_response_parser_prefix`, which SGLang hands to both of its parsers.
    SGLang passes each piece of a choice to the reasoning detector and then to the tool detector, before it looks at
    any other piece. So one exchange serves all the choices of a request.
    """

    def __init__(self, settings: PluginSettings, asked: Asked) -> None:
        self.settings = settings
        self.asked = asked
        self.reply_id = ""
        self.finish_reason: str | None = None
        """How the output ended, if the piece about to be parsed is its last."""
        self.stopped_at: str | int | None = None
        """The stop string or the stop token of that piece."""
        self.whole_outputs: list[list[int]] = []
        """The ids of the choices of a whole chat completion that are still to be parsed."""
        self._by_choice: dict[int, _Sampled] = {}
        self._sampled = _Sampled()
        self.joined = False
        """Our reasoning detector reads the calls too, and leaves them in `parsed` for our tool detector."""
        self.parsed: list[Fields] = []
        self.repeats_steps = False
        """The handler follows a step with an empty one for as long as `has_postponed` is set."""
        self.has_postponed = False

    def note_step(self, step: dict[str, Any], index: int = 0) -> None:
        """Take the new ids from a step of a stream."""
        if index not in self._by_choice:
            self._by_choice[index] = _Sampled()
        self._sampled = sampled = self._by_choice[index]
        finish = step["meta_info"].get("finish_reason")
        new = select_new_output_ids(
            output_ids=step["output_ids"],
            num_consumed_tokens=sampled.count,
            completion_tokens=step["meta_info"]["completion_tokens"],
            finish_reason_type=finish and finish["type"],
            incremental=get_serving().incremental_streaming_output,
        )
        sampled.count += len(new)
        sampled.unread += new

    def note_whole(self, ids: list[int]) -> None:
        self._sampled = _Sampled(list(ids))

    def with_ids(self, text: str) -> tuple[str, list[int]]:
        """The piece about to be parsed, and the ids of its choice that no parser has seen yet."""
        sampled, vocabulary = self._sampled, self.settings.vocabulary
        ids, sampled.unread = sampled.unread, []
        if not ids or vocabulary is None or not vocabulary.has_silent_markers:
            return text, ids
        # Ergo's markers are missing from SGLang's text, so it is made again. SGLang holds back a stop string's steps.
        if sampled.decoder is None:
            sampled.decoder = Decoder(vocabulary, Mask(vocabulary.spellings))
        text = sampled.decoder.unmasked(ids[:-1] if ids[-1] == self.stopped_at else ids)
        return text.partition(self.stopped_at)[0] if isinstance(self.stopped_at, str) else text, ids

    def new_choice(self, *, with_tools: bool, split_reasoning: bool, is_final: bool = True) -> Choice:
        asked = self.asked if with_tools else Asked(self.asked.prompt, answer_is_json=self.asked.answer_is_json)
        witness = Witness(logger, self.settings.logs_text, self.reply_id)
        return Choice(self.settings, asked, witness, split_reasoning=split_reasoning, is_final=is_final)

    def take_parsed(self) -> list[Fields]:
        parsed, self.parsed = self.parsed, []
        return parsed


class Detector:
    """What the two detectors have in common."""

    parser_name: str
    """Set where the detector is registered."""
    exchange: Exchange
    _choice: Choice | None = None

    @property
    def called(self) -> bool:
        return self._choice is not None and self._choice.called

    def _start(self, tokenizer: Any) -> None:
        self.exchange = Exchange(settings_for((self.parser_name,), tokenizer), Asked(tools=None))


def settings_for(names: tuple[str, ...], tokenizer: Any) -> PluginSettings:
    return load_settings(names, tokenizer, _given_template(), logger)


def _given_template() -> str | None:
    """The text of `--chat-template`, which SGLang puts in the HTTP server's tokenizer but not in the scheduler's."""
    try:
        path = get_serving().chat_template
    except ValueError:  # The parsers are in use outside a server.
        return None
    return _read(path) if path and path.endswith(".jinja") else None


@functools.cache
def _read(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig")


class UnbraidReasoningDetector(Detector, BaseReasoningFormatDetector):
    """The scheduler builds one too, for the tokens of its markers."""

    def __init__(
        self,
        stream_reasoning: bool = True,
        force_reasoning: bool = False,
        tokenizer: Any = None,
        tool_call_parser_active: bool = False,
        force_nonempty_content: bool = False,
        **options: Any,
    ) -> None:
        self._start(tokenizer)
        settings = self.exchange.settings
        opener, closer = settings.reasoning or ("", "")
        switch = model.switch_of(settings)
        super().__init__(opener, closer, stream_reasoning=stream_reasoning, reasoning_default=switch)
        if force_reasoning:
            self.exchange.asked = Asked(opener)  # SGLang's guess, which the real prompt replaces in a server.
        self._stand_in: list[str] | None = [] if force_nonempty_content else None
        """The reasoning so far, while it may have to stand in for an answer."""
        self._calls_follow = tool_call_parser_active
        self._unsent: list[str] = []
        self._postponed: list[Fields] = []

    def get_self_opened_think_start_token_ids(self, tokenizer: Any) -> list[int] | None:
        return model.token_ids(self.exchange.settings, self.think_start_token) or None

    def get_think_end_token_ids(self, tokenizer: Any) -> list[int]:
        return model.token_ids(self.exchange.settings, self.think_end_token)

    def get_optional_think_start_token_id(self, tokenizer: Any) -> int | None:
        return model.optional_opener(self.exchange.settings)

    def get_think_excluded_token_ids(self, tokenizer: Any) -> list[int]:
        return model.excluded_tokens(self.exchange.settings)

    def detect_and_parse(self, text: str) -> ReasoningResult:
        message = self._new_choice().whole(*self.exchange.with_ids(text), self.exchange.finish_reason or "stop")
        content = message["content"]
        if self._joined and "tool_calls" in message:
            self.exchange.parsed, content = [message], text
        if self._stand_in is not None and not content and "tool_calls" not in message:
            return ReasoningResult(message.get("reasoning"))
        return ReasoningResult(content, message.get("reasoning"))

    def parse_streaming_increment(self, new_text: str) -> ReasoningResult:
        return self._step(new_text, self.exchange.finish_reason)

    def finish(self) -> ReasoningResult:
        return self._step("", self.exchange.finish_reason or "stop")

    @property
    def _joined(self) -> bool:
        return self.exchange.joined and self._calls_follow

    def _new_choice(self) -> Choice:
        is_final = self._joined or not self._calls_follow
        return self.exchange.new_choice(with_tools=self._joined, split_reasoning=True, is_final=is_final)

    def _step(self, text: str, finish_reason: str | None) -> ReasoningResult:
        if self._choice is None:
            self._choice = self._new_choice()
        last = finish_reason is not None
        deltas = self._choice.feed(*self.exchange.with_ids(text), finish_reason)
        deltas = self._due(self._never_empty(deltas, last=last), last=last)
        answer = [delta for delta in deltas if "reasoning" not in delta]
        reasoning = self._releasable(deltas, ended=bool(answer) or last)
        if not self._joined:
            return ReasoningResult("".join(delta["content"] for delta in answer), reasoning)
        # The tool detector ignores the text, but SGLang may not call it without any.
        self.exchange.parsed += answer
        return ReasoningResult((text or " ") if answer else "", reasoning)

    def _never_empty(self, deltas: list[Fields], *, last: bool) -> list[Fields]:
        """With `force_nonempty_content`, an output of reasoning alone has that as its content too."""
        if self._stand_in is None:
            return deltas
        if any("reasoning" not in delta for delta in deltas):
            self._stand_in = None
            return deltas
        self._stand_in += (delta["reasoning"] for delta in deltas)
        if not (last and self._stand_in):
            return deltas
        content = "".join(self._stand_in)
        self._stand_in = None
        return [*deltas, {"content": content}]

    def _due(self, deltas: list[Fields], *, last: bool) -> list[Fields]:
        """Postpone reasoning that follows the end of a streaming call.

        SGLang sends a step's reasoning before its calls, and its Responses and Messages routes would cut the call.
        """
        deltas, self._postponed = self._postponed + deltas, []
        first = next(iter(self.exchange.parsed or deltas), {})
        if "tool_calls" in first and "id" not in first["tool_calls"][0]:
            at = next((at for at, delta in enumerate(deltas) if "reasoning" in delta), len(deltas))
            deltas, self._postponed = deltas[:at], deltas[at:]
        if self._postponed and last and not self.exchange.repeats_steps:
            logger.warning("reasoning after a call in the last step was left out, to keep the call whole")
            deltas += (delta for delta in self._postponed if "reasoning" not in delta)
            self._postponed = []
        self.exchange.has_postponed = bool(self._postponed)
        return deltas

    def _releasable(self, deltas: list[Fields], *, ended: bool) -> str:
        """A request with `stream_reasoning=false` gets its reasoning in one piece."""
        self._unsent += (delta["reasoning"] for delta in deltas if "reasoning" in delta)
        if not (self.stream_reasoning or ended):
            return ""
        reasoning, self._unsent = "".join(self._unsent), []
        return reasoning


class IdentifiedCall(ToolCallItem):
    """Kimi's and Mistral's templates work only with ids of their own kind."""

    id: str | None = Field(default=None, exclude=True)


class UnbraidToolDetector(Detector, BaseFormatDetector):
    """`prev_tool_call_arr` stays empty, because SGLang completes a cut call from it."""

    def __init__(self, tokenizer: Any = None) -> None:
        super().__init__()
        self._start(tokenizer)
        self.eot_token = None  # For some models SGLang makes this a stop string, even if it is empty.
        self._whole: tuple[str, Fields] | None = None

    def has_tool_call(self, text: str) -> bool:
        """Whether parsing changes anything. SGLang sends the text as it is if not."""
        message = self._parse_whole(text)
        return "tool_calls" in message or message["content"] != text

    def detect_and_parse(self, text: str, tools: list[Any]) -> StreamingParseResult:
        self._offer(tools)
        return self._result([self._parse_whole(text)])

    def parse_streaming_increment(self, new_text: str, tools: list[Any]) -> StreamingParseResult:
        return self._result(self._step(new_text, tools, self.exchange.finish_reason))

    def parse_streaming_segments(self, new_text: str, tools: list[Any]) -> list[StreamingParseResult]:
        return [self._result([delta]) for delta in self._step(new_text, tools, self.exchange.finish_reason)]

    def finish(self, tools: list[Any]) -> StreamingParseResult:
        return self._result(self._step("", tools, self.exchange.finish_reason or "stop"))

    def parses_required_natively(self) -> bool:
        return True  # A forced call is never bare JSON, even if no tag can be made.

    def structure_info(self) -> Any:
        raise NotImplementedError("unbraid describes calls with structural tags, not with their legacy form")

    def get_structural_tag(
        self,
        tools: Any = None,
        tool_choice: Any = "auto",
        thinking_mode: bool = False,
        parallel_tool_calls: bool = True,
    ) -> StructuralTag:
        """Without the prompt, which a server's handler adds later."""
        asked = Asked("", tools, policy_for(tools, tool_choice, parallel_tool_calls))
        return StructuralTag.model_validate(calls_tag(self.exchange.settings, asked))

    def get_auto_tool_call_structural_tag(
        self, tools: Any = None, thinking_mode: bool = False, parallel_tool_calls: bool = True
    ) -> StructuralTag | None:
        return self.get_structural_tag(tools, parallel_tool_calls=False) if parallel_tool_calls is False else None

    def _offer(self, tools: list[Any]) -> None:
        if self.exchange.asked.tools is None:
            self.exchange.asked = replace(self.exchange.asked, tools=tools)
            self._whole = None

    def _new_choice(self) -> Choice:
        return self.exchange.new_choice(with_tools=True, split_reasoning=False)

    def _parse_whole(self, text: str) -> Fields:
        """SGLang asks about one text up to three times."""
        if self._whole is None or self._whole[0] is not text:
            if self.exchange.joined:
                (message,) = self.exchange.take_parsed() or [{"content": text}]
            else:
                message = self._new_choice().whole(*self.exchange.with_ids(text), self.exchange.finish_reason or "stop")
            self._whole = text, message
        return self._whole[1]

    def _step(self, text: str, tools: list[Any], finish_reason: str | None) -> list[Fields]:
        if self.exchange.joined:
            return self.exchange.take_parsed()
        if self._choice is None:
            self._offer(tools)
            self._choice = self._new_choice()
        return self._choice.feed(*self.exchange.with_ids(text), finish_reason)

    def _result(self, parts: list[Fields]) -> StreamingParseResult:
        calls = [
            IdentifiedCall(
                tool_index=call.get("index", position),
                id=call.get("id"),
                name=call["function"].get("name"),
                parameters=call["function"]["arguments"],
            )
            for part in parts
            for position, call in enumerate(part.get("tool_calls", ()))
        ]
        return StreamingParseResult(normal_text="".join(part.get("content") or "" for part in parts), calls=calls)
