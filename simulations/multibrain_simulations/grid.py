"""A Flower Grid whose nodes are ClientApps in this process."""

from collections.abc import Callable, Iterable
from itertools import count

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN = 1
COORDINATOR = 1

Mapper = Callable[[Callable[[Message], str], Iterable[Message]], Iterable[str]]


def new_context(node: int) -> Context:
    """An empty Flower context for one node."""
    return Context(RUN, node, node_config={}, state=RecordDict(), run_config={})


class LocalGrid(Grid):
    """A Flower Grid that hands each message straight to its node's ClientApp.

    Messages are not copied: all that our apps put in one is bytes, which cannot be changed.
    """

    def __init__(self, apps: Iterable[ClientApp], each: Mapper = map) -> None:
        """`each` has the nodes answer, by default one after another."""
        self._each = each
        self._nodes = {n: (app, new_context(n)) for n, app in enumerate(apps, COORDINATOR + 1)}
        self._run = Run.create_empty(RUN)
        self._ids = map(str, count())
        self._replies: dict[str, Message] = {}
        # Flower's runtime sets these, and every new Message reads them.
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN, COORDINATOR, 1

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return list(self._each(self._deliver, messages))

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(name) for name in message_ids if name in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _deliver(self, message: Message) -> str:
        name = self._name(message)
        self._replies[name] = self._reply(message)
        return name

    def _name(self, message: Message) -> str:
        name = vars(message.metadata)["_message_id"] = next(self._ids)
        return name

    def _reply(self, message: Message) -> Message:
        app, context = self._nodes[message.metadata.dst_node_id]
        try:
            return app(message, context)
        except Exception as error:
            return Message(Error(0, type(error).__name__), reply_to=message)
