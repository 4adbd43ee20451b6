"""The gateway as an HTTP server.

A request arrives on a `connection`, is wrapped as an `HttpCaller` in `asgi`, and is handled by `app`. That checks it
(`routing`, `auth`) and hands it to the gateway if it is for a provider, or else to the site (`web_proxy`).
"""
