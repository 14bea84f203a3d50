"""The limiter that `settings.RATELIMIT` describes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from django.core.signals import setting_changed

from ratelimit.frameworks.django.options import project_option, project_options
from ratelimit.limiter import Limiter
from ratelimit.runtime.logs import logger
from ratelimit.web.ruleset import RuleSet
from ratelimit.web.settings import WebSettings

_MIDDLEWARE_OPTIONS = ("rules", "exempt", "on_limited")


class WrongSettings(ImproperlyConfigured, CommandError):  # type: ignore[misc]
    """`settings.RATELIMIT` is wrong. As a `CommandError`, `manage.py` prints it in one line."""


class ProjectLimiter(Limiter):
    """A `Limiter` that is built from `settings.RATELIMIT` at first use, and again if that changes.

    It stays one object, since views are decorated with it before a test overrides the settings.
    """

    def __init__(self) -> None:
        self._build_lock = threading.RLock()
        self._built: set[str] = set()  # The names of the attributes that came from the settings.
        self._web: WebSettings | None = None
        self._site_rules: RuleSet | None = None

    if not TYPE_CHECKING:  # A type checker would accept any misspelt name.

        def __getattr__(self, name):
            if not name.startswith("__"):
                self._build()
            return object.__getattribute__(self, name)

    def __reduce__(self) -> str:
        """Pickle by name: another process has the same settings."""
        return "limiter"

    def site_rules(self) -> RuleSet:
        """The middleware's rules. With neither `rules` nor `limit`, there are none."""
        if self._site_rules is None:
            web = self.web
            with _as_configuration_error():
                rules = project_options().get("rules", None if web.limit else [])
                exempt = project_options().get("exempt", ())
                on_limited = project_option("on_limited")
                self._site_rules = RuleSet.for_app(web, rules, exempt, on_limited)
        return self._site_rules

    def follow_settings(self, *, setting: str, **details: object) -> None:
        """Rebuild when a test overrides `RATELIMIT`. Django's `setting_changed` calls this."""
        if setting != "RATELIMIT":
            return
        with self._build_lock:
            while self._built:
                vars(self).pop(self._built.pop(), None)
            self._site_rules = None
            try:
                if self._web:  # Decorated views use it directly, so they trigger no rebuild.
                    self._build()
            except ImproperlyConfigured as error:  # It is raised again at the next use.
                logger.error("%s", error)

    def _build(self) -> None:
        with self._build_lock:
            if self._built:
                return
            with _as_configuration_error():
                names = project_options().keys() - _MIDDLEWARE_OPTIONS
                built = Limiter(**{name: project_option(name) for name in names})
            if self._web:  # Decorated views hold this object, so update it in place.
                vars(self._web).update(vars(built.web), exempted=self._web.exempted)
            built.web = self._web = self._web or built.web
            vars(self).update(vars(built))
            self._built = set(vars(built))


@contextmanager
def _as_configuration_error() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, ImportError) as error:
        raise WrongSettings(f"settings.RATELIMIT: {error}") from error


limiter = ProjectLimiter()
"""The project's limiter, built from `settings.RATELIMIT` at first use."""

setting_changed.connect(limiter.follow_settings)
