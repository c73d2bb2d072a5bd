"""The reading rules: what each piece of an output is.

`text` reads a turn that is text with markers in it, and `messages` one that is made of messages with headers. Both send
`prose`, hand blocks of calls to `calls`, and ask `speculation` about calls that may be only text.
"""
