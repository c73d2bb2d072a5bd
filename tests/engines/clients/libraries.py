"""A user's program for each library, with its default settings. It runs in `.venv-clients`.

    python libraries.py LIBRARY whole|streamed

It asks a question, lets the model call `run`, and says "Go on." whenever the model ends without the answer. It prints
the last reply.
"""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

MODEL = "local"
PROMPTS = ["What does note.txt say?", "Go on.", "Go on.", "Go on."]
ANSWERED = "The note says"
SCHEMA = {
    "type": "object",
    "properties": {"command": {"type": "string"}, "description": {"type": "string"}},
    "required": ["command", "description"],
    "additionalProperties": False,
}


def run(command: str, description: str) -> str:
    """Run `cat` on a file."""
    return Path(command.removeprefix("cat ")).read_text()


def result_of(arguments):
    try:
        return run(**json.loads(arguments))
    except ValueError:
        return "The arguments are not JSON."


def openai_chat(streamed, strict=False):
    from openai import LengthFinishReasonError, OpenAI

    completions = OpenAI().chat.completions
    messages = []
    tools = [{"type": "function", "function": {"name": "run", "parameters": SCHEMA, "strict": strict}}]

    def next_message():
        if not streamed:
            return completions.create(model=MODEL, messages=messages, tools=tools).choices[0].message
        with completions.stream(model=MODEL, messages=messages, tools=tools) as stream:
            with suppress(LengthFinishReasonError):  # How it reports any cut, if a tool is strict.
                stream.until_done()
            return stream.current_completion_snapshot.choices[0].message

    async def say(text):
        messages.append({"role": "user", "content": text})
        while True:
            messages.append(message := next_message())
            if not message.tool_calls:
                return message.content
            for call in message.tool_calls:
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "content": result_of(call.function.arguments)}
                )

    return say


def openai_responses(streamed):
    from openai import OpenAI

    responses = OpenAI().responses
    items = []
    tools = [{"type": "function", "name": "run", "parameters": SCHEMA, "strict": True}]

    def next_response():
        if not streamed:
            return responses.create(model=MODEL, input=items, tools=tools)
        with responses.stream(model=MODEL, input=items, tools=tools) as stream:
            *_, last = stream
            return last.response

    async def say(text):
        items.append({"role": "user", "content": text})
        while True:
            response = next_response()
            items.extend(response.output)
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            for call in calls:
                output = result_of(call.arguments)
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})

    return say


def anthropic(streamed):
    from anthropic import Anthropic

    client = Anthropic()
    messages = []
    fields = {"model": MODEL, "max_tokens": 1000, "tools": [{"name": "run", "input_schema": SCHEMA}]}

    def next_content():
        if not streamed:
            return client.messages.create(messages=messages, **fields).content
        with client.messages.stream(messages=messages, **fields) as stream:
            return stream.get_final_message().content

    async def say(text):
        content = text
        while content:
            messages.append({"role": "user", "content": content})
            blocks = next_content()
            messages.append({"role": "assistant", "content": blocks})
            calls = [block for block in blocks if block.type == "tool_use"]
            content = [{"type": "tool_result", "tool_use_id": call.id, "content": run(**call.input)} for call in calls]
        return "".join(block.text for block in blocks if block.type == "text")

    return say


def openai_agents(streamed):
    from agents import Agent, ModelBehaviorError, Runner, function_tool

    agent = Agent(name="reader", instructions="Be brief.", tools=[function_tool(run)])
    items = []

    async def say(text):
        items.append({"role": "user", "content": text})
        if not streamed:
            result = await Runner.run(agent, items)
        else:
            result = Runner.run_streamed(agent, items)
            with suppress(ModelBehaviorError):  # How it reports any cut.
                async for _ in result.stream_events():
                    pass
        items[:] = result.to_input_list()
        return result.final_output

    return say


def pydantic_ai(streamed, provider):
    from pydantic_ai import Agent

    agent = Agent(f"{provider}:{MODEL}", instructions="Be brief.", tools=[run])
    messages = []

    async def read_events(context, events):
        async for _ in events:
            pass

    async def say(text):
        result = await agent.run(text, message_history=messages, event_stream_handler=read_events if streamed else None)
        messages[:] = result.all_messages()
        return result.output

    return say


def langchain(streamed, provider):
    from langchain.agents import create_agent

    agent = create_agent(f"{provider}:{MODEL}", tools=[run])
    messages = []

    async def say(text):
        state = {"messages": [*messages, {"role": "user", "content": text}]}
        # Only a caller that wants the tokens makes it ask for a stream.
        steps = agent.stream(state, stream_mode=["values", "messages"] if streamed else ["values"])
        *_, last = (value for mode, value in steps if mode == "values")
        messages[:] = last["messages"]
        return messages[-1].text

    return say


LIBRARIES = {
    "openai chat": openai_chat,
    "openai chat, strict": lambda streamed: openai_chat(streamed, strict=True),
    "openai responses": openai_responses,
    "anthropic": anthropic,
    "openai-agents": openai_agents,
    "pydantic-ai openai": lambda streamed: pydantic_ai(streamed, "openai"),
    "pydantic-ai anthropic": lambda streamed: pydantic_ai(streamed, "anthropic"),
    "langchain openai": lambda streamed: langchain(streamed, "openai"),
    "langchain anthropic": lambda streamed: langchain(streamed, "anthropic"),
}


async def converse(say):
    for prompt in PROMPTS:
        reply = await say(prompt)
        if ANSWERED in (reply or ""):
            break
    print(reply)


if __name__ == "__main__":
    asyncio.run(converse(LIBRARIES[sys.argv[1]](sys.argv[2] == "streamed")))
