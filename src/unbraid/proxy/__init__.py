"""`unbraid serve`: chat completions in front of any server that completes raw text. Nothing here is public API.

A request goes through these modules in order:

    request       check the body, and refuse what cannot be honoured
    conversation  render the messages with the model's chat template
    steering      make the model call a tool or write JSON, by a grammar or by prefilling
    upstream      ask for raw text, in the server's dialect, and read the stream
    choice        parse one choice's text into events
    reply         write the events to the client

`app` ties them to routes, and `server` runs the process.
"""
