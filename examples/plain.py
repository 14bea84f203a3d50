"""python examples/plain.py"""

from ratelimit import Limiter

limiter = Limiter("3/minute")  # On Redis if $RATELIMIT_STORE names it, else embedded.

limiter.reset("ada")
for _ in range(4):
    decision = limiter.hit("ada")
    print(f"allowed, {decision.remaining} left" if decision else decision.explain())


@limiter.throttle("2/200ms", wait=True)
def call_supplier(sku: str) -> None:
    print("ordered", sku)


for sku in ("bolt", "nut", "washer"):  # The third waits for its turn.
    call_supplier(sku)
