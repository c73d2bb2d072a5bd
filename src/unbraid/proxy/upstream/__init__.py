"""The one connection: what kind of server it leads to, what that takes, and the stream that it sends."""
