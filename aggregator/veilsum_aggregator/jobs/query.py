"""An exchange, which round/bureau.py or round/exchange.py follows, opens no sum, and its state never changes."""

from veilsum_aggregator.model.plan import Plan, Vectors
from veilsum_aggregator.model.state import State

FIRST_STATE = State(facts={"queries": 1})


class QueryJob:
    def plan(self, state: State) -> Plan | None:
        return None

    def advance(self, state: State, plan: Plan, total: Vectors) -> State:
        return state
