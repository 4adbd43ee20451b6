"""The gateway as an HTTP server.

A request arrives on a `connection`, becomes an `HttpCaller`, and is handled by `app`. That checks it (`routing`,
`auth`) and hands it to the gateway if it is for a provider, or else to the site (`web_proxy`).
"""
