"""python examples/metrics.py. Prints the metrics if the OpenTelemetry SDK is installed."""

from importlib.util import find_spec

from ratelimit import Limiter
from ratelimit.otel import Metrics

provider = None
if find_spec("opentelemetry.sdk"):
    from opentelemetry.sdk.metrics import MeterProvider, export

    provider = MeterProvider([export.PeriodicExportingMetricReader(export.ConsoleMetricExporter())])

limiter = Limiter("2/minute", name="api", on_decision=Metrics(provider))
limiter.reset("ada")
print([limiter.hit("ada").allowed for _ in range(3)])
