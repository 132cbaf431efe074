"""Imports, templates and kernels that a fork server loads once, so that its children start quickly.

Nothing here may start a thread, because forking a multithreaded process is unsafe.
"""

import foldwise.api  # noqa: F401
from foldwise.estimators.precompilation import select_kernels
from foldwise.reporting.html_report import _get_environment

environment = _get_environment()
for template_name in environment.list_templates(["html"]):
    environment.get_template(template_name)

for kernel in select_kernels(has_network=True):
    kernel.load_code()
