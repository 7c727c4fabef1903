"""The web inbox: `app(box, user=...)` is an ASGI application, to be mounted behind your own login."""

from toolsdk_adapters._runs import extra

with extra("web"):
    from toolsdk_adapters._web.routes import app

__all__ = ["app"]
