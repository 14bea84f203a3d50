"""flask --app examples.flask_app run"""

from flask import Flask, request

from ratelimit import Limiter
from ratelimit.flask import RateLimit

limiter = Limiter("5/2 seconds")  # On Redis if $RATELIMIT_STORE names it, else embedded.

app = Flask(__name__)
RateLimit(app, limiter=limiter, exempt=["/health"])


@app.get("/")
def index():
    return {"hello": "world"}


@app.get("/search")
@limiter.limit("2/minute")
def search():
    return {"results": [request.args.get("q", "")]}


@app.get("/health")
def health():
    return "ok"
