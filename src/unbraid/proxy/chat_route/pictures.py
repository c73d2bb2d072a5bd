"""A request with a picture, when there is no `--mend`. A raw prompt has no place for one, and the chat route has."""

from unbraid.proxy.chat_route.endpoint import ChatEndpoint, NoPicturesError
from unbraid.proxy.chat_route.reply import ChatReply
from unbraid.proxy.chat_route.translation import Translated
from unbraid.proxy.protocols import Writer
from unbraid.proxy.request import Request
from unbraid.proxy.upstream.discovery import Profile


async def reply_with_pictures(
    endpoint: ChatEndpoint, request: Request, sent: Translated, profile: Profile, writer: Writer
) -> ChatReply | None:
    """`None` if the upstream cannot take them."""
    dialect = profile.dialect
    chat = {dialect.spellings.get(name, name): value for name, value in sent.chat.items()}
    chat["model"] = request.model if request.model in profile.adapters else profile.name
    if "skip_special_tokens" in dialect.raw_text:
        chat["skip_special_tokens"] = False  # An engine with no parser would strip the markers that mending reads.
    try:
        answer = await endpoint.negotiate(profile.url, chat, profile.model.format, writer.id, needs_pictures=True)
    except NoPicturesError:
        return None
    return ChatReply(endpoint, answer, request, sent, writer)
