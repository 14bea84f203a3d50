"""Install the wheel, and the repository by its git URL, into empty environments, and use each."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.support.servers import RedisServer  # noqa: E402

SERVE_ASGI = """
import asyncio
statuses = []
async def send(message): statuses.append(message.get("status"))
scope = dict(type="http", method="GET", path="/search", query_string=b"", headers=[])
for _ in range(3): asyncio.run(app(dict(scope), None, send))
print(statuses[::2])
"""
STARLETTE = """
from starlette.applications import Starlette
from starlette.responses import Response
from ratelimit import Limiter
app = Starlette()
app.add_route("/search", Limiter("2/minute").limit()(lambda request: Response()))
"""
WERKZEUG = """
from wsgiref.simple_server import demo_app
from wsgiref.util import setup_testing_defaults
from ratelimit import Limiter, Rule
from ratelimit.wsgi import RateLimitMiddleware
app = RateLimitMiddleware(demo_app, Limiter(), rules=[Rule("2/minute", key=lambda r: r.host)])
environ, statuses = {}, []
setup_testing_defaults(environ)
for _ in range(3): app(dict(environ), lambda status, *rest: statuses.append(int(status[:3])))
print(statuses)
"""
FLASK = """
from examples.flask_app import app
print([app.test_client().get("/search").status_code for _ in range(3)])
"""
LIMITED = "[200, 200, 429]"

# For each extra: Python's arguments, and what they print once the extra is there.
EXTRAS = {
    "starlette": (["-c", "import ratelimit.starlette" + STARLETTE + SERVE_ASGI], LIMITED),
    "fastapi": (
        ["-c", "import ratelimit.fastapi\nfrom examples.fastapi_app import app" + SERVE_ASGI],
        LIMITED,
    ),
    "flask": (["-c", "import ratelimit.flask" + FLASK], LIMITED),
    "werkzeug": (["-c", WERKZEUG], LIMITED),
    "otel": (["examples/metrics.py"], "[True, True, False]"),
    "cli": (["-m", "ratelimit", "--help"], "replay"),
}


def environment(folder, name, requirement):
    venv.create(folder / name)
    python = folder / name / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", requirement]
    subprocess.run(install, check=True)
    return python


def expect(python, arguments, text, *, succeeds=True, store=""):
    env = {**os.environ, "RATELIMIT_STORE": store}
    done = subprocess.run(
        [python, *arguments], cwd=python.parents[2], env=env, capture_output=True, text=True
    )
    output = done.stdout + done.stderr
    if text not in output or (done.returncode == 0) != succeeds:
        sys.exit(f"{python} {arguments} should have printed {text!r}:\n{output}")
    print(f"ok  {python.parents[1].name}: {text}")


with tempfile.TemporaryDirectory() as temporary, RedisServer() as server:
    folder = Path(temporary)
    shutil.copytree(ROOT / "examples", folder / "examples")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")

    for name, source in {"git": f"git+{ROOT.as_uri()}", "wheel": str(wheel)}.items():
        bare = environment(folder, name, source)
        server.client.flushall()
        expect(bare, ["examples/plain.py"], "Rate limit exceeded")
        expect(bare, ["examples/plain.py"], "Rate limit exceeded", store=server.url)
        assert server.client.keys("*ada*"), "the example did not count on Redis"

    for extra, (arguments, printed) in EXTRAS.items():
        expect(bare, arguments, f"pip install 'ratelimit-middleware[{extra}]'", succeeds=False)
        expect(environment(folder, extra, f"{wheel}[{extra}]"), arguments, printed)
