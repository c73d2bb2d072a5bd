"""A tool loop on a transformers model, with events as `generate` runs, and calls that a grammar keeps whole.

pip install ".[generate]"
python examples/generate_streaming.py
"""

import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import unbraid

MODEL = "ibm-granite/granite-4.0-350m"


def get_weather(city: str) -> dict:
    """Get the current weather in a city.

    Args:
        city: The city's name.
    """
    return {"city": city, "sky": "sunny", "degrees": 21}


model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
codec = unbraid.Codec(AutoTokenizer.from_pretrained(MODEL))
tools, messages = [get_weather], [{"role": "user", "content": "What is the weather in Lisbon?"}]
streamer, grammar = codec.streamer(print, tools=tools), codec.logits_processor(tools)
for _ in range(5):
    ids = torch.tensor([codec.render(messages, tools)])
    model.generate(ids, streamer=streamer, logits_processor=[grammar], eos_token_id=codec.stop_ids, max_new_tokens=200)
    messages.append(codec.to_history(streamer.message))
    if not streamer.message.tool_calls:
        break
    for call in streamer.message.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": get_weather(**json.loads(call.arguments))})
