"""One reader for each way of writing a call or its arguments. Nothing here is public.

A reader is built once per format and holds no state. It turns what the model wrote into JSON text as it arrives, and
raises `Broken` at the first thing that has no single reading. What happens then is the engine's business.
"""
