"""What `decide` reads: a routing table, and the fleet's state."""

from mypy_extensions import mypyc_attr

from fastproxy.routing.fleet import Fleet
from fastproxy.routing.table import Table


@mypyc_attr(allow_interpreted_subclasses=True)
class View(Fleet):
    def __init__(self, table: Table) -> None:
        super().__init__(table.auto)
        self.table = table
