"""The engine: from the text of one output to its events. Only `unbraid.parser` imports it.

One delta goes this way, and imports point from the top of this list to its bottom:

    rules/      What a piece of the output *is*: answer, reasoning, call or example. One generator reads the whole turn.
    repair/     What a broken call was meant to be. Plain functions over its text.
    compiled    A format's declaration as sets of markers and readers, built once for each process.
    syntax/     One reader for each way of writing a call. It turns the call into JSON as that arrives.
    feed        Takes deltas, and resumes the generator when it has to. Nothing else knows how the text was cut.
    output/     What has been sent and what is held back: the text, the open call, the spans.
    scanner     The buffer. Readers ask it what comes next, and wait while it cannot yet tell.
    markers     Sets of literal markers, compiled for `re`.
    slips       Every way in which an output can be wrong.

A reader may do four things: peek, consume, write, and raise. It peeks and consumes through the scanner, whose answers
depend on the text alone, so every chunking gives one result. It writes to `output`. It raises `MalformedCall` where the
text is no call, and the rules then try a repair, or send the text as content.
"""
