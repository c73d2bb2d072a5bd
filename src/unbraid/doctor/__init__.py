"""`unbraid doctor`: ask a chat endpoint a fixed set of requests, and say whose fault each bad reply is.

`examination` sends the requests of `probes` through `endpoint`, and `replies` adds each response up and checks its
wire. `findings` reads one reply with `mend` and the parser, `checks` gives a verdict on each subject, `raw` compares
with what the model writes on the route for raw text, and `remedies` says what to run.
"""
