"""The JSON API: a module of routes for each subject."""

from playhead.web.api import actions, alerts, experiments, overview, reading, records, timelines, workbench

ROUTERS = [module.router for module in (overview, records, reading, timelines, actions, workbench, experiments, alerts)]
