"""The seed and the clock readings that make each pass of some code like the one before.

`guest/repeatable` uses them. The seed lets its holder predict the code's secrets, so it goes only
to the cell. The readings come from the code, so they carry its labels into later passes.
"""

from typing import Annotated, Any

import msgspec

from toolcell.gate.plan import Plan
from toolcell.gate.replay_log import Logged
from toolcell.provenance.labels import Labels
from toolcell.runners.frames import BadFrame
from toolcell_jail.protocol import MAX_CLOCK_READINGS

_Place = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9 ]{1,24}\Z")]
_Reading = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Readings = dict[_Place, Annotated[list[_Reading], msgspec.Meta(min_length=1)]]


class Repeats:
    """For one run of jailed code. `scope` tells it from the others in the same call."""

    def __init__(self, plan: Plan, scope: str) -> None:
        self._plan, self._scope = plan, scope
        self._request = f"clock {scope}"
        self._earlier: dict[str, list[int]] = {}
        self._count = 0

    async def load(self) -> list[Labels]:
        """Returns the labels of the earlier readings."""
        found = []
        while logged := await self._plan.log.replay(self._request):
            found.append(logged.labels)
            for place, readings in logged.head.items():
                self._earlier.setdefault(place, []).extend(readings)
                self._count += len(readings)
        return found

    def for_guest(self) -> dict[str, Any]:
        seed = self._plan.secret(self._scope).hex()
        return {"seed": seed, "clock": self._earlier, "inner": bool(self._scope)}

    def note(self, sent: Any, so_far: Labels) -> None:
        try:
            readings = msgspec.convert(sent, _Readings)
        except msgspec.ValidationError as error:
            raise BadFrame("its clock readings are malformed") from error
        self._count += sum(map(len, readings.values()))
        if self._count <= MAX_CLOCK_READINGS:
            self._plan.note_readings(self._request, Logged(readings, b"", so_far))

    @property
    def writes_not_sent(self) -> int:
        """How many of this pass's writes were only planned, or replayed."""
        return len(self._plan.new_steps) + self._plan.log.replayed_writes
