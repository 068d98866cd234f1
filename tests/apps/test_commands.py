"""Drawn apps whose jobs are commands. The model cannot see into a process, so each keeps a ledger instead."""

import random
from collections import Counter

import pytest

from tests.apps import drawing
from tests.faults import promises
from tests.runtime.commands.printed import assistant, result, stand_in, thread, turn

TOKENS = 10
SPENDS = {
    "json": f"""echo '{{"usage": {{"tokens": {TOKENS}}}}}' > "$RUNBELL_REPLY" """,
    "claude": stand_in(assistant("a", 9, 1), assistant("a", 9, 1), result((9, 1, 0.001))),
    "codex": stand_in(thread(), *turn(9, out=1)),
}
ENDINGS = ("exit 0", "exit 0", "exit 0", "exit 1", "kill -9 $$")
SCRIPT = """
{spends}
eval "$(sed -n "$(wc -l < ledger)p" endings)"
"""


@pytest.mark.faults
@pytest.mark.parametrize("seed", range(8))
def test_each_attempt_starts_one_command_and_all_that_it_reports_is_counted_once(app, tmp_path, seed):
    chance = random.Random(seed)
    drawn = drawing.draw(chance)
    drawn.sources["s0"].fields = {}
    drawn.top["people"] = []
    for id, job in drawn.jobs.items():
        protocol = chance.choice(list(SPENDS))
        (tmp_path / f"{id}.sh").write_text(f"echo {id} >> ledger" + SCRIPT.format(spends=SPENDS[protocol]))
        del job.fields["handler"], job.fields["endpoints"]
        job.fields |= {"command": ["sh", f"{id}.sh"], "protocol": protocol}
    for trigger in drawn.triggers.values():
        trigger.by_api = False
        trigger.fields.pop("report_to", None)
    (tmp_path / "endings").write_text("\n".join(chance.choices(ENDINGS, k=200)))
    h = app(drawn.text(), secrets={"crm": "a-long-secret"})
    for n in range(6):
        assert h.send("s0", chance.choice(drawing.TYPES), {"key": n % 2}).status == 200
        h.advance(chance.choice(["1s", "30s", "2m"]))
    for _ in range(10):  # A daily budget may let only two runs through in a day.
        h.advance("15m")
        if all(run["ended_at"] for run in h.runs()):
            break
        h.advance("1d", outage=True)
    h.advance("12m")

    promises.check(h, {})
    runs = [h.api("GET", f"/v1/runs/{run['id']}").json() for run in h.runs()]
    attempts = Counter(run["job"] for run in runs for _ in run["history"])
    assert attempts == Counter((tmp_path / "ledger").read_text().split()), str(drawn)
    assert [run["usage"]["tokens"] for run in runs] == [TOKENS * len(run["history"]) for run in runs]
