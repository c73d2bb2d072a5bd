"""One reader for each way of writing a call or its arguments.

A reader is built once for each format, and holds no state. It turns what the model wrote into JSON as that arrives. It
gets past a slip that cannot change a value, such as a trailing comma, and notes it. At anything else that is not its
syntax it raises `MalformedCall`, and what happens then is the business of `rules` and `repair`.
"""
