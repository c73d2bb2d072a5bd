"""Stream a transformers model's output through the format that its own tokenizer implies.

pip install ".[detect]" torch transformers
python examples/generate_streaming.py [MODEL]
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import unbraid

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": "The current weather in a city.",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
        },
    }
]
MESSAGES = [{"role": "user", "content": "What is the weather in Lisbon?"}]
MAX_NEW_TOKENS = 200


class ParsingStreamer(TextStreamer):
    """Hands each piece of text to a parser, and prints the events."""

    def __init__(self, tokenizer, parser):
        # Markers are often special tokens, so they must stay in the text.
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=False)
        self.parser = parser
        self.events = []

    def on_finalized_text(self, text, stream_end=False):
        self.report(self.parser.feed(text))

    def report(self, events):
        for event in events:
            print(event)
        self.events += events


def main(model_id="ibm-granite/granite-4.0-350m"):
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    model = AutoModelForCausalLM.from_pretrained(model_id)
    format = unbraid.detect_tokenizer(tokenizer)
    print("format:", format.name)

    prompt = tokenizer.apply_chat_template(MESSAGES, tools=TOOLS, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt")
    streamer = ParsingStreamer(tokenizer, unbraid.Parser(format, tools=TOOLS, prompt=prompt))
    output = model.generate(**inputs, streamer=streamer, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)

    was_cut = output.shape[1] - inputs["input_ids"].shape[1] >= MAX_NEW_TOKENS
    streamer.report(streamer.parser.finish("length" if was_cut else "stop"))
    for call in unbraid.collect(streamer.events).tool_calls:
        print("call:", call.name, call.arguments)


if __name__ == "__main__":
    main(*sys.argv[1:2])
