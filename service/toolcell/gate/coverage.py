"""Which approvals a limited approver may see and answer."""

from sqlalchemy import ColumnElement, case, exists, false, or_

from toolcell.caller import Coverage
from toolcell.store.tables import approvals, steps


def covered_by(coverage: Coverage) -> ColumnElement[bool]:
    """True of an approval if every one of its steps is covered.

    A request counts under its connection alone. The tool that makes it may be an agent's, and an
    agent can give its tool any name.
    """
    step = steps.alias()
    prefixes = [name[:-1] for name in coverage.tools if name.endswith("*")]
    of_a_listed_tool = or_(
        step.c.tool.in_(coverage.tools),
        *(step.c.tool.startswith(prefix, autoescape=True) for prefix in prefixes),
    )
    is_covered = case(
        (step.c.digest.is_(None), false()),  # from before plans: the row lacks its connection
        (step.c.connection.is_(None), of_a_listed_tool),
        else_=step.c.connection.in_(coverage.connections),
    )
    own_steps = exists().where(step.c.approval_id == approvals.c.id)
    return own_steps & ~own_steps.where(is_covered.is_not(True))
