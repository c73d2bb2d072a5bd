"""Serving from an upstream's chat route, whose replies are mended.

pipeline       `--mend`: chat requests and the list of models pass, and the other protocols are translated
pictures       without `--mend`: a request that holds a picture
translation    a request in any protocol as a chat request, and what to leave out if that is refused
endpoint       one exchange with the chat route, mended
reply          a mended chat reply as events, for any protocol's writer
"""
