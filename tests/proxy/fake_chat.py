"""A fake upstream that has a chat route too."""

import asyncio
import json

from aiohttp import web

from tests.mending.hosts import completion, frames, message
from tests.proxy.fake_upstream import FakeUpstream


class FakeChat(FakeUpstream):
    """`chat` is a message, a response or steps as for `script`, or a function that gives one for a request's body."""

    def __init__(self):
        super().__init__()
        self.chat = message("Hello.")
        self.chat_bytes = []
        self.capabilities = None
        self.app.router.add_post("/api/show", self._show)
        self.app.router.add_post("/v1/chat/completions", self._chat)
        self.app.router.add_get("/v1/models/{id:.+}", self._card)

    async def _show(self, _):
        return web.json_response({"capabilities": self.capabilities}, status=200 if self.capabilities else 404)

    async def _card(self, request):
        return web.json_response(next(card for card in self.cards if card["id"] == request.match_info["id"]))

    async def _chat(self, request):
        self.chat_bytes.append(await request.read())
        self.bodies.append(body := json.loads(self.chat_bytes[-1]))
        self.headers.append(request.headers)
        reply = self.chat(body) if callable(self.chat) else self.chat
        if isinstance(reply, web.Response):
            return web.Response(status=reply.status, body=reply.body, headers=reply.headers)
        if isinstance(reply, dict) and not body.get("stream"):
            return web.Response(body=completion(reply), content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            for step in frames(reply) if isinstance(reply, dict) else reply:
                await self._take(step, request, response)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled.set()
            raise
        return response
