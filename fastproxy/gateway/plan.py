"""What one request tries next. docs/failures.md has the table."""

import random
from collections.abc import Generator, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any, Final

from fastproxy.errors import Refusal
from fastproxy.gateway.attempt import Failure, Fault
from fastproxy.gateway.call import Call
from fastproxy.gateway.links import Key, Link
from fastproxy.gateway.outgoing import prepare
from fastproxy.gateway.purse import Purse
from fastproxy.gateway.shares import LEASE_POLL_SECONDS, AwaitsLease
from fastproxy.gateway.slots import Slots, Taking
from fastproxy.routing.catalog import Backend, Group, Model, Option
from fastproxy.routing.chains import is_fit, order_backends
from fastproxy.routing.decide import Decision

Step = tuple[Link, Key] | float | list[Link] | Model
"""An attempt, for which a slot is held; seconds to pause; links to queue for; or a model whose
answer to look for in the cache."""


class RetryBudget:
    """Keeps same-model retries to a share of recent requests, so an outage adds little load."""

    SHARE: Final = 0.2
    FLOOR: Final = 10
    HALF_LIFE_SECONDS: Final = 10

    def __init__(self) -> None:
        self.requests = 0
        self._retries = 0

    def spend(self) -> bool:
        if self._retries >= self.FLOOR + self.SHARE * self.requests:
            return False
        self._retries += 1
        return True

    def halve(self) -> None:
        self.requests //= 2
        self._retries //= 2


class Plan:
    """Its generators are resumed only after a failure, which they find at the end of `failures`."""

    __slots__ = (
        *("_budget", "_call", "_decision", "_outgrown", "_purse", "_seen", "_slots"),
        *("failures", "full", "held", "met_resting", "unaffordable", "untranslatable"),
        *("was_overtaken", "woken_for"),
    )

    def __init__(
        self, call: Call, decision: Decision, slots: Slots, purse: Purse, budget: RetryBudget
    ) -> None:
        self._call = call
        self._decision = decision
        self._slots = slots
        self._purse = purse
        self._budget = budget
        self._seen: list[Option[Backend]] = []
        self._outgrown = 0
        """The largest window that the prompt has overflowed."""
        self.failures: list[Failure] = []
        self.full: list[tuple[Link, Model, Option[Backend]]] = []
        """Passed over for `max_inflight`, and worth waiting for."""
        self.held: Link | None = None
        self.woken_for: Link | None = None
        """What a wait in the queue ended with. If its slot was taken, it is `held` too."""
        self.met_resting = False
        self.unaffordable: Refusal | None = None
        self.untranslatable: Refusal | None = None
        self.was_overtaken = False
        """Whether a backend had become unfit since the decision."""

    def steps(self) -> Iterator[Step]:
        decision, facts, view = self._decision, self._call.facts, self._call.runtime.view
        # Each model's best backends, and then whatever was unhealthy beside them.
        for first_pass in (True, False):
            for model in decision.chain:
                if self._outgrown and (view.window(model) or self._outgrown + 1) <= self._outgrown:
                    continue
                if self._call.ticket is not None and first_pass and model is not decision.chain[0]:
                    yield model
                if self.full and not (first_pass and is_fit(model, facts, view)):
                    yield from self._steps_from_queue()  # Waiting beats a sick or small model.
                options = order_backends(model, () if first_pass else self._seen, facts, view)
                if first_pass:
                    if len(model.backends) > 1:
                        view.take_turn(model.group)
                    if (
                        decision.pool_choices
                        and (choice := decision.pool_choices.get(model))
                        and choice[2]
                    ):
                        view.take_turn(choice[0])
                self._seen += options
                yield from self._steps_on(model, options)
        yield from self._steps_from_queue()

    def _steps_on(self, model: Model, options: list[Option[Backend]]) -> Iterator[Step]:
        runtime = self._call.runtime
        retries = 0
        while options:
            worth_retrying = []
            for option in options:
                if not (self._budget.spend() if retries else self._may_visit_another(model)):
                    break
                link = runtime.links[option.choice.index]
                if self._call.endpoint not in link.natives and not self._can_translate(link):
                    continue
                fault = None
                for key in link.keys if len(link.keys) == 1 else self._keys_of(link):
                    if runtime.rest_until[key.rest_row] > monotonic():
                        self.met_resting = True
                        continue
                    if self.held is not link and not self._take(link, model, option, retries):
                        break
                    try:
                        if self._call.payer.caps and not self._hold_money(link):
                            break
                    except AwaitsLease:
                        if not (yield from self._await_lease(link, model, option, retries)):
                            break
                    yield link, key
                    fault = self.failures[-1].fault
                    if fault not in (Fault.KEY, Fault.RATE):
                        break
                self.release()
                if fault is Fault.WINDOW:
                    self._outgrown = max(self._outgrown, runtime.view.window(model) or 0)
                    return
                if fault in (Fault.BACKEND, Fault.RATE) and self.rest_left(link) <= 0:
                    worth_retrying.append(option)
            options = worth_retrying if retries < runtime.retry.max_retries else []
            if options:
                longest = runtime.retry.backoff_initial_ms * 2 ** min(retries, 32)
                yield min(longest, runtime.retry.backoff_max_ms) * random.uniform(0.5, 1) / 1000
            retries += 1

    def _steps_from_queue(self) -> Iterator[Step]:
        while links := [link for link, model, _ in self.full if self._may_visit_another(model)]:
            yield links
            at = [link for link, _, _ in self.full].index(self.woken_for or links[0])
            _, model, option = self.full.pop(at)
            if self.held is not None:
                self._remember(model, option)
                yield from self._steps_on(model, [option])

    def release(self) -> None:
        if self.held is not None:
            self._slots.release(self.held)
            self.held = None

    def rest_left(self, link: Link) -> float:
        return min(self._call.runtime.rest_until[key.rest_row] for key in link.keys) - monotonic()

    def _may_visit_another(self, model: Model) -> bool:
        if not self.failures:
            return True
        own = [failure for failure in self.failures if failure.link.backend.model == model.name]
        if any(failure.fault is Fault.WINDOW for failure in own):
            return False
        return len({each.link.backend for each in own}) < self._call.runtime.retry.max_backends

    def _can_translate(self, link: Link) -> bool:
        try:
            prepare(self._call, link)
        except Refusal as refusal:
            self.untranslatable = self.untranslatable or refusal.with_traceback(None)
            return False
        return True

    def _keys_of(self, link: Link) -> list[Key]:
        """A stored response is its key's alone. Once that key is gone, any other may know it."""
        home = self._call.dialogue and self._call.dialogue.home
        return [k for k in link.keys if home and k.digest == home.key] or link.shuffled_keys()

    def _take(self, link: Link, model: Model, option: Option[Backend], retries: int) -> bool:
        call, decision = self._call, self._decision
        priority = call.facts.caller.grants.priority
        taking = self._slots.take(link, decision.ceiling, priority, call.started)
        if taking is Taking.TAKEN:
            self.held = link
            if len(model.backends) > 1 or decision.pool_choices:
                self._remember(model, option)
            return True
        if taking is Taking.FULL and not retries:
            self.full.append((link, model, option))
        self.was_overtaken |= taking is Taking.UNFIT
        return False

    def _hold_money(self, link: Link) -> bool:
        refusal = self._purse.hold(self._call, link.backend)
        # That waiting may help is the more useful thing to hear.
        if refusal is not None and (self.unaffordable is None or refusal.status == 429):
            self.unaffordable = refusal
        return refusal is None

    def _await_lease(
        self, link: Link, model: Model, option: Option[Backend], retries: int
    ) -> Generator[Step, None, bool]:
        """Within the plan, since a new one would try the backends that have failed again."""
        while True:
            self.release()
            yield LEASE_POLL_SECONDS
            with suppress(AwaitsLease):
                return self._take(link, model, option, retries) and self._hold_money(link)

    def _remember(self, model: Model, option: Option[Backend]) -> None:
        """The engine is about to cache this conversation's prefix."""
        self._remember_choice(model.group, option)
        pool_choices = self._decision.pool_choices
        if pool_choices and model in pool_choices:
            self._remember_choice(pool_choices[model][0], pool_choices[model][1])

    def _remember_choice(self, group: Group[Any], option: Option[Any]) -> None:
        if group.policy == "cache-affinity" and len(group.options) > 1:
            conversation = self._call.facts.conversation
            if conversation is not None:
                self._call.runtime.view.remember_choice(group, conversation, option)
