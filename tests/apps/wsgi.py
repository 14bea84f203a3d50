import os
import time

from flask import Flask

from ratelimit.flask import RateLimit
from ratelimit.wsgi import RateLimitMiddleware
from tests.apps.limits import limiter, rules


def stream():
    while True:
        yield f"{os.getpid()}\n"
        time.sleep(0.02)


def create():
    app = Flask(__name__)
    for path in ("/", "/twice", "/pid"):
        app.add_url_rule(path, path, lambda: str(os.getpid()))
    app.add_url_rule("/login", "login", lambda: time.sleep(0.05) or ("", 401))
    app.add_url_rule("/stream", "stream", stream)
    app.add_url_rule("/download", "download", stream)
    app.add_url_rule("/view", "view", limiter.limit(concurrent=1)(stream))
    return app


app = create()
RateLimit(app, limiter=limiter, rules=rules)
bare = create()
wrapped = RateLimitMiddleware(create(), limiter, rules=rules)
