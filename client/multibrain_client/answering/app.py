"""The site as a Flower ClientApp."""

from typing import cast

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from multibrain_client.answering.site import Memory, Site


def client_app(site: Site) -> ClientApp:
    app = ClientApp()
    app.query("round")(lambda message, context: answer(site, message, context))
    return app


def answer(site: Site, message: Message, context: Context) -> Message:
    memory = context.state.setdefault("multibrain", ConfigRecord())
    return reply(message, site.answer(payload(message), cast(Memory, memory)))


def payload(message: Message) -> bytes:
    records = message.content.array_records.values()
    return b"".join(array.data for record in records for array in record.values())


def reply(message: Message, content: bytes) -> Message:
    """One array each way, because Flower spends a request on every record."""
    array = Array("uint8", (len(content),), "bytes", content)
    return Message(RecordDict({"reply": ArrayRecord({"bytes": array})}), reply_to=message)
