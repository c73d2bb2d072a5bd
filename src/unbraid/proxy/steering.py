"""A request's prompt, and what makes the model do as it asks: a grammar, or a reply that is begun for it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.declaration.markers import stripped_spellings, without_suffix
from unbraid.grammar import gbnf_for, tag_for
from unbraid.parser import PromptState
from unbraid.proxy.errors import CONTEXT_IS_FULL, LongHistoryError, invalid
from unbraid.proxy.model import Model
from unbraid.proxy.request import JsonObject, Notices, Request
from unbraid.proxy.upstream.dialects import Dialect
from unbraid.proxy.upstream.plan import Plan, Wording, wording_of
from unbraid.serving.prefill import answer_opening, call_opening, reasoning_closer, reasoning_opener
from unbraid.surrogates import encodable_text
from unbraid.templates.prompt import Prompt
from unbraid.templates.template import RunawayTemplateError, TemplateError

_LONGEST_CAUSE = 300
# By a dialect's kind of grammar: the field that takes it, and what makes it.
_GRAMMARS: dict[str, tuple[str, Callable[..., object]]] = {
    "structural_tag": ("response_format", tag_for),
    "gbnf": ("grammar", gbnf_for),
}


class _Begun(NamedTuple):
    """What the client has written of the reply. Empty reasoning, as in `<think>` alone, still has its opener."""

    reasoning: str | None
    answer: str
    goes_on_reasoning: bool


class Steering(Struct, frozen=True):
    model: Model
    dialect: Dialect
    always_constrains: bool
    """Every request with tools gets a grammar, and not only one that asks for more than a prompt can promise."""

    def render(self, request: Request) -> Prompt:
        """Under `tool_choice: "none"` the tools stay in it if a grammar can forbid calls, so that it stays cached."""
        conversation = self.model.conversation
        tools = request.withheld_tools if request.withheld_tools and self.dialect.grammar else request.tools
        try:
            given = request.template_variables
            variables = conversation.efforts.variables(request.reasoning_effort, request.thinking, given)
            prompt = conversation.render(request.messages, tools, variables)
            begun = self._begun(request)
            if begun.reasoning is not None or begun.answer or request.thinking_budget == 0:
                prompt, closer = self._with_reasoning(prompt, prompt.unmistakable, begun.reasoning)
                prompt += "" if begun.goes_on_reasoning else closer
            if begun.answer:
                prompt += answer_opening(self.model.format, prompt.unmistakable)
                prompt += conversation.begun(begun.answer)
        except RunawayTemplateError as error:
            # Agents shorten a conversation at this error, and at any other they give up.
            message = f"the conversation is too long to be rendered: {error}"
            raise LongHistoryError(400, message, param="messages", code=CONTEXT_IS_FULL) from None
        except TemplateError as error:
            raise invalid("messages", f"could not be rendered: {error}") from None
        return prompt

    def wording(self, prompt: Prompt) -> Wording:
        return wording_of(prompt, as_ids=self.dialect.tokenize_field is not None)

    def needs_grammar(self, request: Request) -> bool:
        if self.dialect.grammar is None:
            return False
        if request.answer_schema is not None:
            return bool(request.tools) or self.dialect.grammar == "gbnf"
        policy = request.policy
        is_requested = policy.required or not policy.parallel or bool(request.strict_tools)
        return bool(request.withheld_tools) or (bool(request.tools) and (self.always_constrains or is_requested))

    def plans(self, request: Request, notices: Notices, prompt: Prompt | None = None) -> list[Plan]:
        """The ways to serve a request, best first. If the upstream refuses a grammar, the next is tried."""
        prompt = prompt or self.render(request)
        plans = self._worded(request, prompt, self._tail(request, prompt), notices)
        if request.withheld_tools and self.dialect.grammar and not plans[-1].constraint:
            plans[-1:] = self.plans(replace(request, withheld_tools=[]), notices)
        return plans

    def plans_after(self, request: Request, prompt: Prompt, reasoning: str) -> list[Plan]:
        """The ways to get the answer, when the reasoning that followed the prompt has spent its budget."""
        prompt, closer = self._with_reasoning(prompt, self._tail(request, prompt), reasoning or None)
        prompt += closer
        return self._worded(request, prompt, PromptState(self.model.format, prompt.unmistakable).tail, [])

    def _begun(self, request: Request) -> _Begun:
        """Reasoning in tags is taken out of the answer, since the template may have written its opener already."""
        may_reason = request.thinking_budget != 0
        opener, reasoning, closer, answer = self.model.conversation.spellings.split_reply(request.begun_answer)
        if request.begun_reasoning or not opener:
            goes_on = may_reason and bool(request.begun_reasoning) and not request.begun_answer
            return _Begun(request.begun_reasoning or None, request.begun_answer, goes_on)
        return _Begun(reasoning.strip() if closer else reasoning.lstrip(), answer.lstrip(), may_reason and not closer)

    def _with_reasoning(self, prompt: Prompt, tail: str, reasoning: str | None) -> tuple[Prompt, str]:
        """The prompt with reasoning after it, and what would close any that is open then."""
        format = self.model.format
        opener = reasoning_opener(format, tail) if reasoning is not None else None
        if reasoning is None or opener is None:
            return prompt, reasoning_closer(format, tail)
        return prompt + opener + self.model.conversation.begun(reasoning), reasoning_closer(format, tail + opener)

    def _tail(self, request: Request, prompt: Prompt) -> str:
        """All that a parser reads of a prompt. Reasoning that is to go on may be longer, so it is opened again."""
        tail = PromptState(self.model.format, prompt.unmistakable).tail
        opener = self._begun(request).goes_on_reasoning and reasoning_opener(self.model.format, tail)
        return opener + tail[len(tail) // 2 :] if opener else tail

    def _worded(self, request: Request, prompt: Prompt, tail: str, notices: Notices) -> list[Plan]:
        wording = self.wording(prompt)
        plans = self._plans_from(request, tail, notices)
        return [replace(plan, wording=wording + plan.prompt[len(tail) :]) for plan in plans]

    def _plans_from(self, request: Request, prompt: str, notices: Notices) -> list[Plan]:
        schema = request.answer_schema
        if "grammar" in request.options:
            if request.tools or schema is not None:
                raise invalid("grammar", "cannot be combined with `tools` or with a schema for the answer")
            return [Plan(prompt if self._begun(request).answer else self._up_to_answer(prompt))]
        if schema is None or request.policy.required:
            return self._plans_for_calls(request, prompt, notices)
        if self._begun(request).answer:
            raise invalid("messages", "cannot end with the assistant's turn if the answer has a schema")
        if request.tools:
            return [self._answer_or_calls(request, schema, prompt)]
        return [self._answer(request, schema, prompt)]

    def _plans_for_calls(self, request: Request, prompt: str, notices: Notices) -> list[Plan]:
        format = self.model.format
        policy = request.policy
        plans = []
        if self.needs_grammar(request):
            try:
                plans.append(self._with_grammar(request, self._format_for(request, prompt), prompt, None))
            except ValueError as error:
                notices.append(f"a request went without a grammar: {str(error)[:_LONGEST_CAUSE]}")
        if not policy.required:
            return [*plans, Plan(prompt)]
        prompt += reasoning_closer(format, prompt)
        opening = call_opening(format, prompt, policy.names[0] if len(policy.names) == 1 else None)
        if opening is not None:
            plans.append(Plan(prompt + encodable_text(opening)))
        if not plans:
            complaint = f"must name one tool, as this upstream cannot be made to call in {format.name!r}"
            raise invalid("tool_choice", complaint)
        return plans

    def _answer_or_calls(self, request: Request, schema: JsonObject, prompt: str) -> Plan:
        if self.dialect.grammar is None:
            raise invalid("response_format", "can be combined with `tools` only if the upstream takes a grammar")
        try:
            return self._with_grammar(request, self._format_for(request, prompt), prompt, schema)
        except ValueError as error:
            raise invalid("response_format", f"cannot be enforced: {error}") from None

    def _answer(self, request: Request, schema: JsonObject, prompt: str) -> Plan:
        field = self.dialect.json_field
        if field is None:
            raise invalid("response_format", "needs an upstream that can enforce it (see --upstream-kind)")
        prompt = self._up_to_answer(prompt)
        if self.dialect.grammar == "gbnf":
            # llama-server's own conversion gives up at much, such as `\d` in a pattern, and then enforces nothing.
            with suppress(ValueError):
                return self._with_grammar(request, replace(self.model.format, reasoning=()), prompt, schema)
        response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        constraint: JsonObject = {field: response_format if field == "response_format" else schema}
        return Plan(prompt, constraint, schema)

    def _up_to_answer(self, prompt: str) -> str:
        """The upstream's own constraint holds from the first token, and leaves no room for reasoning or a header."""
        prompt += reasoning_closer(self.model.format, prompt)
        return prompt + answer_opening(self.model.format, prompt)

    def _format_for(self, request: Request, prompt: str) -> Format:
        """A model that may not write prose takes any way out. One that was not taught to reason never comes back."""
        format = self.model.format
        allows_prose = request.answer_schema is None and not request.policy.required
        markers = (marker for tags in format.reasoning for marker in stripped_spellings(tags.open, tags.close))
        is_taught = any(without_suffix(marker) in self.model.template.source for marker in markers)
        if allows_prose or is_taught or reasoning_closer(format, prompt):
            return format
        return replace(format, reasoning=())

    def _with_grammar(self, request: Request, format: Format, prompt: str, schema: JsonObject | None) -> Plan:
        field, grammar_for = _GRAMMARS[str(self.dialect.grammar)]
        loosened: dict[str, str] = {}
        demands = format, request.tools or request.withheld_tools, request.policy, prompt
        grammar = grammar_for(*demands, answer_schema=schema, on_loosened=loosened.__setitem__)
        return Plan(prompt, {field: grammar}, schema, loosened)
