"""What one request tries next: retries, failover and the queue. See docs/reference/failures.md."""

import random
from collections.abc import Generator, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any, Final

from fastproxy.errors import Refusal
from fastproxy.gateway.admission.budgets import BudgetReservations
from fastproxy.gateway.admission.leases import LEASE_POLL_SECONDS, AwaitsLease
from fastproxy.gateway.admission.slots import Slots, Taking
from fastproxy.gateway.call import Call
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.failures import Failure, Fault
from fastproxy.gateway.dispatch.outgoing import Outgoing, prepare
from fastproxy.gateway.dispatch.retry_budget import RetryBudget
from fastproxy.gateway.dispatch.steps import LookInCache, Pause, Step, WaitForSlot
from fastproxy.gateway.peers import Key, Peer
from fastproxy.routing.balancing.backends import order_backends
from fastproxy.routing.catalog import Backend, Group, Model, Option
from fastproxy.routing.costs import expected_cost
from fastproxy.routing.decide import Decision
from fastproxy.routing.rules.chains import is_fit

_FAULTS_OF_A_KEY: Final = (Fault.KEY, Fault.RATE)
_FAULTS_THAT_PASS: Final = (Fault.BACKEND, Fault.RATE)


class Plan:
    """One request's way through its chain of models, as a series of steps.

    After an `Attempt`, the series goes on only if that attempt failed and `note_failure` was told.
    """

    __slots__ = (
        *("_budgets", "_call", "_decision", "_full", "_outgrown", "_retry_budget", "_seen"),
        *("_slot", "_slots", "_translated", "_woken_for", "failures", "met_cooldown"),
        *("unaffordable", "untranslatable", "was_overtaken"),
    )

    def __init__(
        self,
        call: Call,
        decision: Decision,
        slots: Slots,
        budgets: BudgetReservations,
        retry_budget: RetryBudget,
    ) -> None:
        self._call = call
        self._decision = decision
        self._slots = slots
        self._budgets = budgets
        self._retry_budget = retry_budget
        self._seen: list[Option[Backend]] = []
        self._outgrown = 0
        """The largest window that the prompt has overflowed."""
        self._full: list[tuple[Peer, Model, Option[Backend]]] = []
        """Backends that were at their `max_inflight`, and are worth waiting for."""
        self._slot: Peer | None = None
        """Where a slot has been taken that no attempt owns yet."""
        self._woken_for: Peer | None = None
        self._translated: Outgoing | None = None

        # Why nobody has served the request so far.
        self.failures: list[Failure] = []
        self.met_cooldown = False
        self.unaffordable: Refusal | None = None
        self.untranslatable: Refusal | None = None
        self.was_overtaken = False
        """Whether a backend had become unfit since the decision."""

    def steps(self) -> Iterator[Step]:
        call, decision = self._call, self._decision
        facts, view = call.facts, call.runtime.view
        # The first pass tries each model's healthy backends, and the second those it left out.
        for first_pass in (True, False):
            for model in decision.chain:
                if self._outgrown and (view.window(model) or self._outgrown + 1) <= self._outgrown:
                    continue
                if call.cache_key is not None and first_pass and model is not decision.chain[0]:
                    yield LookInCache(model)
                if self._full and not (first_pass and is_fit(model, facts, view)):
                    yield from self._steps_from_queue()  # Better than an unhealthy or small model.
                options = order_backends(model, () if first_pass else self._seen, facts, view)
                if first_pass:
                    self._take_turns(model)
                self._seen += options
                yield from self._steps_on(model, options)
        yield from self._steps_from_queue()

    def note_failure(self, attempt: Attempt, failure: Failure) -> None:
        self.failures.append(failure)
        if failure.fault in _FAULTS_OF_A_KEY:  # The next key must not have to queue again.
            attempt.has_slot, self._slot = (
                False,
                self._call.runtime.peers[attempt.peer.backend.index],
            )

    def note_wakeup(self, peer: Peer, has_slot: bool) -> None:
        """Takes the outcome of `WaitForSlot`."""
        self._woken_for, self._slot = peer, peer if has_slot else None

    def repeat(self, failed: Attempt) -> Attempt:
        """A second attempt with a changed request, which takes over the first's slot and hold."""
        self._translated = None
        peer = self._call.runtime.peers[failed.peer.backend.index]
        attempt = Attempt(self._call, peer, failed.key, None, self._slots, self._budgets)
        attempt.hold, attempt.expected_cost = failed.hold, failed.expected_cost
        failed.has_slot, failed.hold = False, 0
        return attempt

    def release(self) -> None:
        if self._slot is not None:
            self._slots.release(self._slot)
            self._slot = None

    def cooldown_left(self, peer: Peer) -> float:
        until = self._call.runtime.cooldown_until
        return min(until[key.cooldown_row] for key in peer.keys) - monotonic()

    def _steps_on(self, model: Model, options: list[Option[Backend]]) -> Iterator[Step]:
        """Tries each backend with each of its keys, then retries those that may recover."""
        runtime = self._call.runtime
        retries = 0
        while options:
            worth_retrying = []
            for option in options:
                if not (self._retry_budget.spend() if retries else self._may_try_another(model)):
                    break
                peer = runtime.peers[option.choice.index]
                if self._call.endpoint not in peer.natives and not self._translate_for(peer):
                    continue
                fault = None
                for key in peer.keys if len(peer.keys) == 1 else self._keys_of(peer):
                    if runtime.cooldown_until[key.cooldown_row] > monotonic():
                        self.met_cooldown = True
                        continue
                    try:
                        attempt = self._admit(peer, key, model, option, retries)
                    except AwaitsLease:
                        attempt = yield from self._await_lease(peer, key, model, option, retries)
                    if attempt is None:
                        break
                    yield attempt
                    fault = self.failures[-1].fault
                    if fault not in _FAULTS_OF_A_KEY:
                        break
                self.release()
                if fault is Fault.WINDOW:
                    self._outgrown = max(self._outgrown, runtime.view.window(model) or 0)
                    return
                if fault in _FAULTS_THAT_PASS and self.cooldown_left(peer) <= 0:
                    worth_retrying.append(option)
            options = worth_retrying if retries < runtime.retry.max_retries else []
            if options:
                longest = runtime.retry.backoff_initial_ms * 2 ** min(retries, 32)
                longest = min(longest, runtime.retry.backoff_max_ms)
                yield Pause(longest * random.uniform(0.5, 1) / 1000)
            retries += 1

    def _steps_from_queue(self) -> Iterator[Step]:
        while peers := [peer for peer, model, _ in self._full if self._may_try_another(model)]:
            yield WaitForSlot(peers)
            at = [peer for peer, _, _ in self._full].index(self._woken_for or peers[0])
            _, model, option = self._full.pop(at)
            if self._slot is not None:
                self._remember(model, option)
                yield from self._steps_on(model, [option])

    def _admit(
        self, peer: Peer, key: Key, model: Model, option: Option[Backend], retries: int
    ) -> Attempt | None:
        """Takes a slot and a hold, and gives them to a new attempt. It may raise `AwaitsLease`."""
        call = self._call
        if self._slot is not peer and not self._take_slot(peer, model, option, retries):
            return None
        expected, hold = None, 0
        if call.payer.caps and not call.endpoint.is_free:
            expected = expected_cost(peer.backend, call.facts)
            held = self._budgets.hold(call, peer.backend, expected)
            if isinstance(held, Refusal):
                # A 429 says that waiting may help, which is the more useful thing to hear.
                if self.unaffordable is None or held.status == 429:
                    self.unaffordable = held
                return None
            hold = held
        outgoing = self._translated
        if outgoing is not None and outgoing.peer.backend is not peer.backend:
            outgoing = None
        attempt = Attempt(call, peer, key, outgoing, self._slots, self._budgets)
        attempt.hold, attempt.expected_cost, self._slot = hold, expected, None
        return attempt

    def _await_lease(
        self, peer: Peer, key: Key, model: Model, option: Option[Backend], retries: int
    ) -> Generator[Step, None, Attempt | None]:
        """Waits within the plan, since a new plan would try the failed backends again."""
        while True:
            self.release()
            yield Pause(LEASE_POLL_SECONDS)
            with suppress(AwaitsLease):
                return self._admit(peer, key, model, option, retries)

    def _take_slot(self, peer: Peer, model: Model, option: Option[Backend], retries: int) -> bool:
        call, decision = self._call, self._decision
        priority = call.facts.caller.grants.priority
        taking = self._slots.take(peer, decision.ceiling, priority, call.started)
        if taking is Taking.TAKEN:
            self._slot = peer
            if len(model.backends) > 1 or decision.pool_choices:
                self._remember(model, option)
            return True
        if taking is Taking.FULL and not retries:
            self._full.append((peer, model, option))
        self.was_overtaken |= taking is Taking.UNFIT
        return False

    def _may_try_another(self, model: Model) -> bool:
        if not self.failures:
            return True
        own = [failure for failure in self.failures if failure.peer.backend.model == model.name]
        if any(failure.fault is Fault.WINDOW for failure in own):
            return False
        return len({each.peer.backend for each in own}) < self._call.runtime.retry.max_backends

    def _translate_for(self, peer: Peer) -> bool:
        if self._translated is None or self._translated.peer.backend is not peer.backend:
            try:
                self._translated = prepare(self._call, peer)
            except Refusal as refusal:
                self.untranslatable = self.untranslatable or refusal.with_traceback(None)
                return False
        return True

    def _keys_of(self, peer: Peer) -> list[Key]:
        """A stored response needs the key that made it. If that key is gone, any other is tried."""
        location = self._call.conversation and self._call.conversation.location
        own = [key for key in peer.keys if location and key.digest == location.key]
        return own or peer.shuffled_keys()

    def _take_turns(self, model: Model) -> None:
        view, pool_choices = self._call.runtime.view, self._decision.pool_choices
        if len(model.backends) > 1:
            view.take_turn(model.group)
        if pool_choices and (choice := pool_choices.get(model)) and choice[2]:
            view.take_turn(choice[0])

    def _remember(self, model: Model, option: Option[Backend]) -> None:
        """Records where the conversation went, since that engine is about to cache its prefix."""
        self._remember_choice(model.group, option)
        pool_choices = self._decision.pool_choices
        if pool_choices and model in pool_choices:
            self._remember_choice(pool_choices[model][0], pool_choices[model][1])

    def _remember_choice(self, group: Group[Any], option: Option[Any]) -> None:
        if group.policy == "cache-affinity" and len(group.options) > 1:
            conversation = self._call.facts.conversation
            if conversation is not None:
                self._call.runtime.view.remember_choice(group, conversation, option)
