"""`unbraid serve`: the clients' protocols in front of any server that completes raw text. Nothing here is public API.

`pipeline` takes a request through these in order:

    protocols/   read the client's body into a `Request`, and refuse what cannot be honoured
    steering     render the prompt, and make the model call a tool or write JSON, by a grammar or by prefilling
    upstream/    ask for raw text, in the server's dialect
    generation   parse that into each `choice`'s events, up to a stop string and within a thinking budget
    relay        send the events to the client, through the protocol's writer

`preparation` has `workers` do the first two steps. `chat_route/` is the other pipeline, for `--mend` and for pictures,
and `handling` is what the two share. `app` ties it all to routes, `access` guards them, and `server` runs the process.
"""
