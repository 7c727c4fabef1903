"""A person without a browser: it reads pages, and sends their forms as a browser would."""

import re
import socket
import threading
from contextlib import contextmanager
from html.parser import HTMLParser

import uvicorn

OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}


def by_cookie(request):
    """A stand-in for the host's login. The cookie holds a name, or name@tenant."""
    name, _, tenant = request.cookies.get("who", "").partition("@")
    return (name, tenant) if tenant else name or None


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.tags, self.links, self.labels, self.fields, self.by_id = [], {}, {}, {}, {}
        self._words, self._open, self._select = [], [], None
        self.feed(self.html)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append(tag)
        self._open.append((tag, attributes, len(self._words)))
        if tag == "input" and attributes.get("type") != "radio":
            self.fields[attributes["name"]] = attributes.get("value", "")
        elif tag == "select":
            self._select = attributes["name"]
        elif tag == "option" and ("selected" in attributes or self._select not in self.fields):
            self.fields[self._select] = attributes["value"]

    def handle_endtag(self, tag):
        while (opened := self._open.pop())[0] != tag:
            pass
        attributes, text = opened[1], "".join(self._words[opened[2] :])
        self.by_id[attributes.get("id")] = text
        if tag == "a":
            self.links[" ".join(text.split())] = attributes["href"]
        elif tag == "label" and "for" in attributes:
            self.labels[text.removesuffix(" (optional)")] = attributes["for"]
        elif tag == "textarea":
            self.fields[attributes["name"]] = text.removeprefix("\n")

    def handle_data(self, data):
        self._words.append(data)

    @property
    def items(self):
        return re.findall(r'id="item-(\w+)"', self.html)

    def value(self, label):
        return self.fields[self.labels[label]]

    def mistake(self, label):
        return self.by_id.get(f"{self.labels[label]}-mistake")


class Visitor:
    def __init__(self, client):
        self.client = client

    def get(self, path, **query):
        return Page(self.client.get(path, params=query or None))

    def post(self, path, headers=OWN_PAGE, **form):
        return Page(self.client.post(path, data=form, headers=headers))

    def answer(self, item, action, **form):
        return self.post(f"/items/{item.id}", action=action, **form)

    def review(self, item, typed):
        """Fill in the edit form by its labels, and send all of its fields."""
        form = self.get(f"/items/{item.id}/edit")
        fields = form.fields | {form.labels[label]: text for label, text in typed.items()}
        return self.post(f"/items/{item.id}/edit", **{k: text.replace("\n", "\r\n") for k, text in fields.items()})

    def confirm(self, item, review, action="approve"):
        return self.post(f"/items/{item.id}/edit", action=action, **review.fields)

    def edit(self, item, typed):
        return self.confirm(item, self.review(item, typed))
