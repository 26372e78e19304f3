"""Callbacks that keep the course of a training for a notebook to show."""

from . import callback
