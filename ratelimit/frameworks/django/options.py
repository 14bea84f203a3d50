"""Read `settings.RATELIMIT`."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string

_DOTTED_PATH_OPTIONS = ("on_limited", "on_decision")


def project_options() -> dict[str, Any]:
    """All the options. Their names may be in capitals, like those of Django's own settings."""
    options = getattr(settings, "RATELIMIT", {})
    if not isinstance(options, Mapping):
        raise TypeError(f"it must be a dict such as {{'limit': '100/minute'}}, not {options!r}")
    return {str(name).lower(): value for name, value in options.items()}


def project_option(name: str) -> Any:
    """One option. A settings file often cannot import a function, so it may give a dotted path."""
    value = project_options().get(name)
    is_path = name in _DOTTED_PATH_OPTIONS and isinstance(value, str)
    return import_string(value) if is_path else value
