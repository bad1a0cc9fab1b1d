"""A vertical federation on a testnet. Its parties hand each other their letters, with no network between."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from eth_account.signers.local import LocalAccount

from veilsum.audit.exchanges import letters_in
from veilsum.charter.vertical import FIRST_STATE
from veilsum.errors import RunError
from veilsum.runtime.correspondence import Office
from veilsum.runtime.desk import CourseDesk
from veilsum.runtime.letterbox import Letterbox
from veilsum.simulation.attacks import Attack
from veilsum.simulation.modelless import Modelless
from veilsum.simulation.recipe import Recipe
from veilsum.simulation.rehearsal import Rehearsal
from veilsum.simulation.results import RoundReport
from veilsum.tables.reading import Table
from veilsum.tables.schema import schema_in
from veilsum.testnet.local import Testnet
from veilsum.vertical.course import Training, people_to_train
from veilsum.vertical.part import Part
from veilsum.vertical.sides import People
from veilsum.vertical.worth import quality
from veilsum_aggregator.model.events import Ending
from veilsum_aggregator.model.letters import Letter
from veilsum_aggregator.round.billing import pay_by_worth
from veilsum_aggregator.round.exchange import Exchange

PARTS = "parts"


class ColumnsWorkload(Modelless):
    def __init__(self, recipe: Recipe, tables: Sequence[Table]) -> None:
        super().__init__(recipe, FIRST_STATE)
        self.people = [people_to_train(recipe.charter, own, has_labels=own is tables[0]) for own in tables]


class Parties(Rehearsal):
    def __init__(
        self, testnet: Testnet, workload: ColumnsWorkload, out: Path, on_round: Callable[[RoundReport], None]
    ) -> None:
        self._workload, self._parts, recipe = workload, out / PARTS, workload.recipe
        self._parts.mkdir(0o700)
        self.offices: list[Office] = []
        self._boxes = ExitStack()
        parts = testnet, workload, FIRST_STATE, [(None, Attack())] * recipe.peers, recipe.validators, out, on_round
        super().__init__(*parts, batching=False, trainers_at_once=recipe.peers)

    @property
    def exchange(self) -> Exchange:
        assert self.host.ledger.exchange is not None
        return self.host.ledger.exchange

    def train(self) -> None:
        self.recorder.restart_clock()
        self.host.run()
        exchange = self.exchange
        letters = {letter for index in exchange.indexes for letter in letters_in(self.blobs, index)}
        if self.host.ledger.ending != Ending.COMPLETED:
            why = exchange.why_halted(self.viewing_key) or "one missed the deadline."
            for number, address in enumerate(self.addresses):
                why = why.replace(address, f"party {number}")
            raise RunError(f"The parties cannot go on, since {why}")
        self.recorder.training_reward_wei.update(self._dividends_wei())
        message_bytes = sum(letter.blob.size for letter in letters)
        self.recorder.exchange_settled(len(letters), message_bytes, exchange.results(self.viewing_key).metrics)

    def tested_alone(self, party: int, table: Table) -> dict[str, float]:
        part = Part.read(self._part_of(party))
        rows = People.of(table, self._charter.align, schema_in(part.arrays)).side
        return quality(part.outputs(rows.cells, []), rows)

    def close(self) -> None:
        for office in self.offices:
            office.close()
        with self._boxes:
            super().close()

    def _dividends_wei(self) -> dict[str, int]:
        return pay_by_worth(self._charter.reward_wei, self._charter.validator_percent, self.exchange.worths)

    def _desk(self, account: LocalAccount) -> CourseDesk:
        number, charter = len(self.offices), self._charter
        box = Letterbox(self.journal_path.with_name(f"letters-{number}.sqlite"), durable=False)
        parts = self.federation.domain, lambda: self._follower.ledger, self._boxes.enter_context(closing(box))
        self.offices.append(office := Office(account, *parts, self.blobs, self._carry, tidies=False))
        path = self._part_of(number)
        course = Training(charter, self._workload.people[number], self.federation.address, path, _write)
        return CourseDesk(course, office, self.viewing_key)

    def _part_of(self, party: int) -> Path:
        return self._parts / f"party-{party}.safetensors"

    def _carry(self, letter: Letter, is_receipt: Callable[[bytes], bool]) -> bool:
        return is_receipt(self.offices[letter.addressee].take(letter))


def _write(path: Path, data: bytes) -> None:
    path.write_bytes(data)
