"""Loading what a report needs while the figures are still being computed."""

from importlib import import_module


def preload() -> None:
    """For a background thread: it draws nothing, since Matplotlib's settings are shared by all threads."""
    import_module("evalframe.report.plots")  # which has Matplotlib read its list of fonts, or make one
    import_module("PIL.Image").preinit()
    import_module("evalframe.report.page").template()
