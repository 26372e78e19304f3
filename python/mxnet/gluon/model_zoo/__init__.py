"""Well-known networks, and their published weights."""

from . import hub, model_store, vision
