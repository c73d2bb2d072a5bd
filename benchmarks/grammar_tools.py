"""Tool lists and schemas for the grammar's benchmarks. Each list comes with a call that fits it."""

LINE = 'A line of "text", and then another.'
STRING = {"type": "string"}
INTEGER = {"type": "integer"}
NUMBER = {"type": "number"}
BOOLEAN = {"type": "boolean"}


def tool(name, schema):
    return {"type": "function", "function": {"name": name, "description": f"The tool {name}.", "parameters": schema}}


def record(required=(), /, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ordinary(count, string=lambda number: STRING, text=f"{LINE}\n" * 5):
    """Tools with three to eight arguments, of which two are required. `string` gives each tool's kind of string."""
    tools = []
    for number in range(count):
        kinds = (string(number), INTEGER, BOOLEAN)
        letters = "abcdefgh"[: 3 + number % 6]
        properties = {f"{letter}_{number}": kinds[position % 3] for position, letter in enumerate(letters)}
        tools.append(tool(f"tool_{number}", record(list(properties)[:2], **properties)))
    return tools, ("tool_0", {"a_0": text, "b_0": 1234, "c_0": True})


def with_max_length(count):
    """Its call has no escape, since xgrammar's own tag allows none in a string of limited length."""
    return ordinary(count, lambda number: {**STRING, "maxLength": 200 + 50 * (number % 8)}, "Some plain words. " * 10)


def with_min_length(count):
    return ordinary(count, lambda number: {**STRING, "minLength": 500}, "Some plain words. " * 30)


def coding_agent():
    """21 tools with the keywords that Claude Code's have, as zod writes them."""

    def closed(required=(), /, **properties):
        return {**record(required, **properties), "additionalProperties": False}

    def text(least=None, most=None, **others):
        lengths = {"minLength": least, "maxLength": most}
        return {**STRING, **{keyword: length for keyword, length in lengths.items() if length}, **others}

    def words(*values):
        return {**STRING, "enum": list(values)}

    def items(schema, **others):
        return {"type": "array", "items": schema, **others}

    count = {**INTEGER, "minimum": 0, "maximum": 2**53 - 1}
    positive = {**INTEGER, "exclusiveMinimum": 0, "maximum": 2**53 - 1}
    milliseconds = {**NUMBER, "minimum": 0, "maximum": 600_000, "default": 30_000}
    option = closed(["label", "detail"], label=STRING, detail=STRING, preview=STRING)
    question = closed(["text", "title", "options"], text=STRING, title=STRING, options=items(option, maxItems=4))
    step = closed(["text", "state"], text=text(1), state=words("waiting", "running", "done"), doing=text(1))
    identifier = text(pattern="^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")
    schemas = {
        "write_file": closed(["path", "content"], path=STRING, content=STRING),
        "read_file": closed(["path"], path=STRING, offset=count, limit=positive, pages=STRING),
        "edit_file": closed(["path", "old", "new"], path=STRING, old=STRING, new=STRING, everywhere=BOOLEAN),
        "shell": closed(["command"], command=STRING, timeout=milliseconds, purpose=STRING, background=BOOLEAN),
        "find_files": closed(["pattern"], pattern=STRING, path=STRING),
        "search": closed(
            ["pattern"],
            **dict.fromkeys(("pattern", "path", "glob", "language"), STRING),
            **dict.fromkeys(("before", "after", "around", "limit", "offset"), NUMBER),
            **dict.fromkeys(("numbers", "ignore_case", "multiline"), BOOLEAN),
            output=words("content", "files", "count"),
        ),
        "edit_notebook": closed(
            ["path", "source"], path=STRING, cell=STRING, source=STRING, kind=words("code", "markdown"),
            action=words("replace", "insert", "delete"),
        ),
        "fetch_page": closed(["url", "question"], url=text(format="uri"), question=STRING),
        "search_web": closed(["query"], query=text(2), only=items(STRING), never=items(STRING)),
        "plan_steps": closed(["steps"], steps=items(step)),
        "ask_user": closed(["questions"], questions=items(question, maxItems=4)),
        "start_agent": closed(
            ["title", "task"], title=STRING, task=STRING, kind=STRING, size=words("small", "medium", "large"),
            name=identifier, background=BOOLEAN,
        ),
        "message_agent": closed(
            ["to", "message"], to={"allOf": [text(pattern=r"^[^\n\r]*$"), text(pattern=r"^[\s\S]{0,300}$")]},
            summary=text(most=200), message=STRING,
        ),
        "task_output": closed(["task"], task=STRING, wait=BOOLEAN, timeout=milliseconds),
        "stop_task": closed(task=STRING),
        "run_script": closed(script=text(most=524_288), name=STRING, resume=text(pattern="^run_[a-z0-9-]{6,}$")),
        "schedule": closed(["when", "task"], when=STRING, task=text(1, 1000), repeats=BOOLEAN),
        "use_skill": closed(["skill"], skill=STRING, arguments=STRING),
        "find_tools": closed(["query"], query=STRING, most={**NUMBER, "default": 5}),
        "enter_worktree": closed(name=text(most=64), path=STRING),
        "leave_plan": closed(),
    }  # fmt: skip
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    tools = [tool(name, dialect | schema) for name, schema in schemas.items()]
    source = 'def greet(name):\n    if len(name) < 3:\n        return "Hi"\n    return f"Hello, {name}!"\n\n\n' * 4
    return tools, ("write_file", {"path": "/srv/app/greet.py", "content": source})


def doubled_references(depth):
    def reference(level):
        return {"$ref": f"#/$defs/d{level}"}

    levels = {f"d{level}": {"allOf": [reference(level + 1), reference(level + 1)]} for level in range(depth)}
    return {**record(["v"], v=reference(0)), "$defs": {**levels, f"d{depth}": STRING}}


def required_pairs(count):
    members = {f"{letter}{number}": STRING for number in range(count) for letter in "ab"}
    pairs = [{"anyOf": [{"required": [f"a{number}"]}, {"required": [f"b{number}"]}]} for number in range(count)]
    return {**record(**members), "allOf": pairs}


def recursive_union(count):
    def node():
        return {"$ref": "#/$defs/node"}

    kinds = [
        record(
            ["kind"],
            kind={"const": f"kind_{number}"},
            left=node(),
            others={"type": "array", "items": node()},
            label=STRING,
        )
        for number in range(count)
    ]
    return {**record(["root"], root=node()), "$defs": {"node": {"anyOf": kinds}}}


def open_object(count):
    words = ("user", "path", "retry", "colour", "limit", "time", "batch", "mode", "log", "zone")
    names = (f"{words[number % 10]}_{words[number // 10 % 10]}{number // 100 or ''}" for number in range(count))
    return {**record(**dict.fromkeys(names, STRING)), "additionalProperties": True}


def multiplied_unions(count):
    unions = [
        {"anyOf": [record(**{f"a{number}": STRING}), record(**{f"b{number}": STRING})]} for number in range(count)
    ]
    return {"allOf": unions}


def many_patterns(count):
    return record(**{f"p{number}": {**STRING, "pattern": rf"^.{{2}}{number}\S+ .*$"} for number in range(count)})


def many_objects(count):
    return record(**{f"o{n}": record(**{f"{letter}{n}": STRING for letter in "abcdef"}) for n in range(count)})


HARD = {
    "`allOf` of one `$ref` twice, 18 deep": doubled_references(18),
    "The same, 100 deep": doubled_references(100),
    '11 pairs of "a or b is required"': required_pairs(11),
    "A recursive union of 60 kinds": recursive_union(60),
    "An open object of 100 members": open_object(100),
    "An `enum` of 5,000 strings": record(v={"enum": [f"city {number}" for number in range(5000)]}),
    "100 patterns": many_patterns(100),
    "100 objects of 6 members": many_objects(100),
    "1,000 objects of 6 members": many_objects(1000),
    "11 unions that multiply": multiplied_unions(11),
}
