"""Giving every pass of a call that may write the same clock readings and random bytes.

This lets honest code make the writes that were approved. It is no boundary: the service checks each
write itself. Only such a call imports this package.

JOB head, "repeat": "seed", "clock" (the readings of earlier passes) and "inner".
Any REQUEST head may carry "clock", with the readings since the last one, or hold nothing else.
A RESPONSE head has "no_wait" if a write was only planned or replayed meanwhile. That of a write
has "held_up", the seconds for which others have waited behind it.
"""

from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest.channel import JobChannel
from toolcell_jail.guest.repeatable import clock, entropy, finishing, places, stamps


def install(given: dict[str, Any], channel: JobChannel) -> None:
    places.follow_threads_and_tasks()
    entropy.install(bytes.fromhex(given["seed"]))
    readings = clock.install(given["clock"])
    finishing.install(readings)
    stamps.install(readings.real_time)
    post, collect, answer = channel.post, channel.collect, channel.answer

    def post_with_readings(head: protocol.Head, *rest: Any) -> int:
        finishing.REQUESTS.sent += 1
        return post({**head, "clock": new} if (new := readings.take_new()) else head, *rest)

    def collect_and_note(*arguments: Any) -> Any:
        responses = collect(*arguments)
        finishing.REQUESTS.answered += len(responses)
        for head, _ in responses.values():
            readings.skips_sleep = head.get("no_wait", False)
            if "held_up" in head:
                readings.pause_for_libraries(head["held_up"])
        return responses

    def answer_after_readings(*arguments: Any) -> None:
        if readings.has_new():  # they may be in its result, and so in a write of the outer call
            channel.ask({})
        answer(*arguments)

    vars(channel).update(post=post_with_readings, collect=collect_and_note)
    if given["inner"]:
        vars(channel).update(answer=answer_after_readings)
