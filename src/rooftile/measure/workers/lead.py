"""Starts a job's first worker. This imports little, so that the worker's imports can overlap the job's."""

from functools import partial

from rooftile.measure.workers.process import Handler, Heartbeat, Worker
from rooftile.settings.config import Settings


def _handler(settings: Settings, family: str, heartbeat: Heartbeat) -> Handler:
    from rooftile.measure.workers.requests import RequestHandler

    return RequestHandler(settings, family, heartbeat)


def start_lead(settings: Settings, family: str) -> Worker:
    return Worker(partial(_handler, settings, family), settings.timeout_seconds)
