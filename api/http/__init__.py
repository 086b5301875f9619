"""The mechanics of HTTP: routing, bodies, errors, paging, caching and throttling."""
