"""One reader for each way of writing a call or its arguments.

A reader is built once per format and holds no state. It turns what the model wrote into JSON text as it arrives, and
raises `Broken` at the first thing that has no single reading. What happens then is the business of `rules`.

Each `fast_` module holds the speed code of the reader beside it, and changes no result.
"""
