"""What one request tries next: retries, failover and the queue. See docs/reference/failures.md."""

import random
from collections.abc import Generator, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any, Final

from fastproxy.errors import Refusal
from fastproxy.gateway.admission.budgets import BudgetReservations
from fastproxy.gateway.admission.leases import LEASE_POLL_SECONDS, AwaitsLease
from fastproxy.gateway.admission.slots import SlotResult, Slots
from fastproxy.gateway.call import Call
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.failures import Failure, Fault
from fastproxy.gateway.dispatch.outgoing import (
    Outgoing,
    is_slow_to_prepare,
    may_be_refused,
    prepare,
)
from fastproxy.gateway.dispatch.placing import TimedPlacer
from fastproxy.gateway.dispatch.retry_budget import RetryBudget
from fastproxy.gateway.dispatch.steps import LookInCache, Pause, Prepare, Step, WaitForSlot
from fastproxy.gateway.peers import Key, Peer
from fastproxy.routing.balancing.affinity import is_engine
from fastproxy.routing.balancing.backends import leading_backend, order_backends
from fastproxy.routing.catalog import Backend, Group, Model, Option
from fastproxy.routing.costs import expected_cost
from fastproxy.routing.decide import Decision
from fastproxy.routing.fleet import HEALTHY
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
        *("_placer", "unaffordable", "untranslatable", "was_overtaken", "failed_hedge"),
    )

    def __init__(
        self,
        call: Call,
        decision: Decision,
        slots: Slots,
        budgets: BudgetReservations,
        retry_budget: RetryBudget,
        placer: TimedPlacer,
    ) -> None:
        self._call = call
        self._decision = decision
        self._slots = slots
        self._budgets = budgets
        self._retry_budget = retry_budget
        self._placer = placer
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
        self.failed_hedge: Backend | None = None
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
                leader = leading_backend(model, facts, view) if first_pass else None
                if leader is None:
                    options = order_backends(model, () if first_pass else self._seen, facts, view)
                else:
                    options = [leader]
                if first_pass:
                    self._take_turns(model)
                self._seen += options
                yield from self._steps_on(model, options, leader)
        yield from self._steps_from_queue()

    def note_failure(self, attempt: Attempt, failure: Failure) -> None:
        self.failures.append(failure)
        # The next key must not have to queue again.
        if failure.fault in _FAULTS_OF_A_KEY and attempt.has_slot:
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
        attempt.has_slot, attempt.placement = failed.has_slot, failed.placement
        failed.has_slot, failed.hold, failed.placement = False, 0, None
        return attempt

    def hedge(self, first: Attempt) -> Attempt | None:
        """An attempt at another healthy backend of the same model, if one has room right now."""
        call, runtime = self._call, self._call.runtime
        model = self._model_of(first)
        tried = {first.peer.backend, *(failure.peer.backend for failure in self.failures)}
        seen = [option for option in model.group.options if option.choice in tried]
        for option in order_backends(model, seen, call.facts, runtime.view):
            peer = runtime.peers[option.choice.index]
            if runtime.view.health(peer.backend) != HEALTHY or self.cooldown_left(peer) > 0:
                continue
            if call.body.is_large and is_slow_to_prepare(call, peer):
                continue
            if may_be_refused(call, peer) and not self._translate_for(peer):
                continue
            ceiling, now = self._decision.ceiling, monotonic()
            if self._slots.take(call, peer, ceiling, goes_last=True) is SlotResult.TAKEN:
                key = min(self._keys_of(peer), key=lambda k: self._is_cooling(k, now))
                with suppress(AwaitsLease):
                    if isinstance(attempt := self._hold_for(peer, key), Attempt):
                        return attempt
                self._slots.release(peer)
        return None

    def note_hedge_won(self, hedge: Attempt) -> None:
        model = self._model_of(hedge)
        self._remember(model, model.group.options[model.backends.index(hedge.peer.backend)])

    def release(self) -> None:
        if self._slot is not None:
            self._slots.release(self._slot)
            self._slot = None

    def cooldown_left(self, peer: Peer) -> float:
        until = self._call.runtime.cooldown_until
        return min(until[key.cooldown_row] for key in peer.keys) - monotonic()

    def _model_of(self, attempt: Attempt) -> Model:
        name = attempt.peer.backend.model
        return next(each for each in self._decision.chain if each.name == name)

    def _is_cooling(self, key: Key, now: float) -> bool:
        return self._call.runtime.cooldown_until[key.cooldown_row] > now

    def _steps_on(
        self, model: Model, options: list[Option[Backend]], leader: Option[Backend] | None = None
    ) -> Iterator[Step]:
        """Tries each backend with each of its keys, then retries those that may recover.

        With a `leader`, the other healthy backends are ordered only once it has been passed.
        """
        runtime = self._call.runtime
        retries = 0
        while options:
            worth_retrying = []
            at = 0
            while at < len(options) or leader is not None:
                if at == len(options) and leader is not None:
                    options, leader = options + self._order_after(model, leader), None
                    continue
                option, at = options[at], at + 1
                peer = runtime.peers[option.choice.index]
                if runtime.successor is not None and runtime.has_lost(peer):
                    self.was_overtaken = True
                    continue
                if not retries and option.choice is self.failed_hedge:
                    if self._may_retry(option.choice):
                        worth_retrying.append(option)
                    continue
                if not (self._retry_budget.spend() if retries else self._may_try_another(model)):
                    break
                if self._call.body.is_large and is_slow_to_prepare(self._call, peer):
                    yield Prepare(peer)
                if may_be_refused(self._call, peer) and not self._translate_for(peer):
                    continue
                fault = None
                for key in peer.keys if len(peer.keys) == 1 else self._keys_of(peer):
                    if self._is_cooling(key, monotonic()):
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
                may_pass = fault in _FAULTS_THAT_PASS and self.failures[-1].may_retry
                if may_pass and self.cooldown_left(peer) <= 0:
                    worth_retrying.append(option)
            options = worth_retrying if retries < runtime.retry.max_retries else []
            if options:
                longest = runtime.retry.backoff_initial_ms * 2 ** min(retries, 32)
                longest = min(longest, runtime.retry.backoff_max_ms)
                yield Pause(longest * random.uniform(0.5, 1) / 1000)
            retries, leader = retries + 1, None

    def _may_retry(self, backend: Backend) -> bool:
        own = [failure for failure in self.failures if failure.peer.backend is backend]
        return own[-1].may_retry and own[-1].fault is not Fault.DECLINED

    def _order_after(self, model: Model, leader: Option[Backend]) -> list[Option[Backend]]:
        view = self._call.runtime.view
        others = order_backends(model, [leader], self._call.facts, view)
        healthy = [option for option in others if view.health(option.choice) == HEALTHY]
        self._seen += healthy
        return healthy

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
        if self._slot is not peer and not self._take_slot(peer, model, option, retries):
            return None
        attempt = self._hold_for(peer, key)
        if isinstance(attempt, Refusal):
            # A 429 says that waiting may help, which is the more useful thing to hear.
            if self.unaffordable is None or attempt.status == 429:
                self.unaffordable = attempt
            return None
        self._slot = None
        return attempt

    def _hold_for(self, peer: Peer, key: Key) -> Attempt | Refusal:
        """Makes the attempt for a slot that has been taken. It may raise `AwaitsLease`."""
        call = self._call
        expected, hold = None, 0
        has_budget = bool(call.payer.caps) or (
            call.end_user is not None and call.end_user.has_budget
        )
        if has_budget and not call.endpoint.is_free:
            expected = expected_cost(peer.backend, call.facts)
            held = self._budgets.hold(call, peer.backend, expected)
            if isinstance(held, Refusal):
                return held
            hold = held
        outgoing = self._translated
        if outgoing is not None and outgoing.peer.backend is not peer.backend:
            outgoing = None
        attempt = Attempt(call, peer, key, outgoing, self._slots, self._budgets)
        attempt.hold, attempt.expected_cost = hold, expected
        endpoint = call.endpoint
        if peer.backend.placed_by is not None and endpoint.generates_text and not endpoint.is_free:
            attempt.placement = self._placer.place(call, peer)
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
        result = self._slots.take(call, peer, decision.ceiling)
        if result is SlotResult.TAKEN:
            self._slot = peer
            if len(model.backends) > 1 or decision.pool_choices:
                self._remember(model, option)
            return True
        if result is SlotResult.FULL and not retries:
            self._full.append((peer, model, option))
        self.was_overtaken |= result is SlotResult.UNFIT
        return False

    def _may_try_another(self, model: Model) -> bool:
        if not self.failures:
            return True
        own = [failure for failure in self.failures if failure.peer.backend.model == model.name]
        if any(failure.fault is Fault.WINDOW for failure in own):
            return False
        tried = {each.peer.backend for each in own if not each.is_at_a_vanished_endpoint}
        return len(tried) < self._call.runtime.retry.max_backends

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
        """Records where a conversation went at a hosted provider, so that it stays there."""
        backend = option.choice
        if backend.placed_by is None or is_engine(backend, self._call.runtime.view):
            return
        self._remember_choice(model.group, option)
        pool_choices = self._decision.pool_choices
        if pool_choices and model in pool_choices:
            self._remember_choice(pool_choices[model][0], pool_choices[model][1])

    def _remember_choice(self, group: Group[Any], option: Option[Any]) -> None:
        if group.policy == "cache-affinity" and len(group.options) > 1:
            conversation = self._call.facts.conversation
            if conversation is not None:
                view = self._call.runtime.view
                self._placer.remember_choice(view, conversation ^ group.identity, option.identity)
