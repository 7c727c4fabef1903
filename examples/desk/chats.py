"""The customers, and a scripted model. Like a real one, it knows only the text that it is given."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_REPLIES = {
    r'"receipt":"(R-\d+)","amount":(\d+)': "Your refund of ${1} is on its way. The receipt is {0}.",
    r"did happen": "We have checked: your refund went through.",
    r"denied[^.]*\.(?: The reason: ([^\"\n]*))?": "I am sorry, this refund was not approved. {0}",
    r"nobody approved it": "I am sorry, nobody looked at your refund in time.",
    r"did not happen": "The refund did not go through. I have asked for it again.",
    r"outcome_unknown": "I cannot tell yet whether the refund went through. A colleague is checking.",
    r"approval_required": "Your refund is waiting for approval. I will tell you as soon as it is decided.",
    r"low_confidence": "More than one order fits. I have asked a colleague which one it is.",
}


@dataclass
class Chat:
    id: str
    shop: str
    opening: str
    item: str
    amount: int
    said: list[str] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def go_on(self, *heard: str | None, call: Callable[[str, dict[str, Any]], str]) -> None:
        """One turn of the model, if there is anything new for it to read."""
        if not (text := "\n".join(filter(None, heard))):
            return
        with self.lock:
            if text == self.opening:
                print(f"[{self.id}] Customer: {text}", flush=True)
                text = call("find_order", {"item": self.item})
            if order := re.search(r'(?:"found","value":\[\{"order":"|answered:\D*)(\d+)', text):
                text = call("refund", {"order": order[1], "amount": self.amount, "reason": self.opening})
            self.said.append(_reply_to(text))
            print(f"[{self.id}] Agent: {self.said[-1]}", flush=True)


def customers() -> dict[str, Chat]:
    chats = [
        Chat("acme-kettle", "acme", "My kettle arrived with a dent.", "kettle", 120),
        Chat("acme-espresso", "acme", "The espresso machine leaks.", "espresso", 900),
        Chat("acme-blanket", "acme", "The blanket is the wrong colour.", "blanket", 45),
        Chat("globex-chair", "globex", "The chair is missing a wheel.", "chair", 240),
        Chat("globex-lamp", "globex", "One of my lamps flickers.", "lamp", 35),
        Chat("globex-tray", "globex", "The tray is cracked.", "tray", 15),
    ]
    return {chat.id: chat for chat in chats}


def _reply_to(text: str) -> str:
    for pattern, reply in _REPLIES.items():
        if found := re.search(pattern, text):
            return reply.format(*found.groups("")).strip()
    return "I cannot make this refund at the moment."
