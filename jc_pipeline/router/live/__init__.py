"""Routing whole HTTP calls, for the proxy and for `Router.wrap`."""
