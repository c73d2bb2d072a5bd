"""Adapters that make unbraid the parser of an inference engine or a trainer, which loads them through entry points.

Both engines' plugins take the same steps, and what needs no engine is here:

    launch       As the engine starts: the parser names, and the check that the engine has what a plugin uses.
    settings     Once for each model: its format and the operator's settings.
    request      For each request: its tools, and where its prompt leaves the model.
    constraints  Its grammar.
    choice       For each of its choices: the output in, and deltas out.

In `vllm` and in `sglang`, begin with `hooks`, which holds every place at which that plugin attaches.
"""
