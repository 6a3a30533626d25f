"""The site as a Flower ClientApp."""

import logging
from collections.abc import Callable
from typing import cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from multibrain_client.answering.site import Memory, Site, refusal_for
from multibrain_core.protocol.messages import SMALL_BYTES

log = logging.getLogger(__name__)


def client_app(site: Site) -> ClientApp:
    """A ClientApp that hands every round to this site."""
    app = ClientApp()
    app.query("round")(lambda message, context: answer(site, message, context))
    return app


def answer(site: Site, message: Message, context: Context) -> Message:
    """A site's reply to one round, with Flower's context for its memory."""
    memory = context.state.setdefault("multibrain", ConfigRecord())
    return reply(message, site.answer(payload(message), cast(Memory, memory)))


def payload(message: Message) -> bytes:
    """The bytes that a message carries."""
    # Flower's `array_records` refers to itself, and would hold them until garbage is collected.
    parts = (part for record in message.content.values() for part in record.values())
    return b"".join(part.data if isinstance(part, Array) else cast(bytes, part) for part in parts)


def reply(message: Message, content: bytes) -> Message:
    """A reply that carries these bytes in one record, of a kind that the coordinator uses."""
    if len(content) <= SMALL_BYTES and isinstance(message.content.get("round"), ConfigRecord):
        return Message(RecordDict({"reply": ConfigRecord({"bytes": content})}), reply_to=message)
    array = Array("uint8", (len(content),), "bytes", content)
    return Message(RecordDict({"reply": ArrayRecord({"bytes": array})}), reply_to=message)


def sealed(
    app: Callable[[Message, Context], Message], message: Message, context: Context
) -> Message:
    """The app's reply, or a fixed sentence. Flower would send the text of an exception."""
    try:
        return app(message, context)
    except Exception as error:
        log.exception("A message of type %r could not be answered.", message.metadata.message_type)
        return Message(Error(0, refusal_for(error).value), reply_to=message)
