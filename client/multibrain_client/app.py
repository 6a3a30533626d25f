"""The site as a Flower ClientApp."""

from typing import cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from multibrain_client.site import Memory, Site


def client_app(site: Site) -> ClientApp:
    app = ClientApp()
    app.query("round")(lambda message, context: answer(site, message, context))
    return app


def answer(site: Site, message: Message, context: Context) -> Message:
    """One array each way, because Flower spends a request on every record."""
    arrays = (
        array for record in message.content.array_records.values() for array in record.values()
    )
    asked = b"".join(array.numpy().tobytes() for array in arrays)
    memory = context.state.setdefault("multibrain", ConfigRecord())
    reply = np.frombuffer(site.answer(asked, cast(Memory, memory)), dtype=np.uint8)
    return Message(RecordDict({"reply": ArrayRecord([reply])}), reply_to=message)
