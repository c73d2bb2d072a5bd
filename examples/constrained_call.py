"""Keep a small model from breaking its call: the same request without and with the structural tag.

pip install . torch transformers xgrammar
python examples/constrained_call.py
"""

import xgrammar
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer
from xgrammar.contrib.hf import LogitsProcessor

import unbraid

MODEL = "ibm-granite/granite-4.0-350m"
FORMAT = "hermes"
MAX_NEW_TOKENS = 200

STRING = {"type": "string"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "create_event",
            "description": "Create a calendar event.",
            "parameters": {
                "type": "object",
                "properties": {
                    "title": STRING,
                    "location": {"type": "object", "properties": {"city": STRING, "room": {"type": "integer"}}},
                    "attendees": {
                        "type": "array",
                        "items": {"type": "object", "properties": {"name": STRING, "email": STRING}},
                    },
                },
                "required": ["title", "location", "attendees"],
            },
        },
    }
]
REQUEST = "Create an event titled Launch in Berlin, room 12, with Ann (ann@example.com) and Raj (raj@example.com)."


class ParsingStreamer(TextStreamer):
    """Shows the text as it comes, and feeds it to a parser."""

    def __init__(self, tokenizer, parser):
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=False)
        self.parser, self.events = parser, []

    def on_finalized_text(self, text, stream_end=False):
        super().on_finalized_text(text, stream_end)
        self.events += self.parser.feed(text)


def reply(model, tokenizer, prompt, logits_processors):
    inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
    streamer = ParsingStreamer(tokenizer, unbraid.Parser(FORMAT, tools=TOOLS, prompt=prompt))
    output = model.generate(
        **inputs, logits_processor=logits_processors, streamer=streamer, max_new_tokens=MAX_NEW_TOKENS, do_sample=False
    )
    reason = "stop" if output[0, -1] == tokenizer.eos_token_id else "length"
    message = unbraid.collect(streamer.events + streamer.parser.finish(reason))
    for problem in message.problems:
        print(f"problem: {problem.kind}: {problem.message}")
    for call in message.tool_calls:
        print("call:", call.name, call.arguments)


def main():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    messages = [{"role": "user", "content": REQUEST}]
    prompt = tokenizer.apply_chat_template(messages, tools=TOOLS, add_generation_prompt=True, tokenize=False)

    print("Without the tag:")
    reply(model, tokenizer, prompt, [])

    print("\nWith the tag:")
    tag = unbraid.structural_tag(FORMAT, TOOLS, tool_choice="required", prompt=prompt)
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.config.vocab_size)
    grammar = xgrammar.GrammarCompiler(vocabulary).compile_structural_tag(tag)
    reply(model, tokenizer, prompt, [LogitsProcessor(grammar)])


if __name__ == "__main__":
    main()
