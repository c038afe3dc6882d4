"""The dashboard when things go wrong. One gateway serves all, and the last test stops it."""

import copy
import os
import re
import signal
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.harness.browser import go_to, press
from tests.harness.client import bearer
from tests.harness.configs import callers, chain
from tests.harness.gateway import Gateway
from tests.harness.money import as_, code_of, rows_of
from tests.harness.replies import error, respond
from tests.harness.upstream import Upstream
from tests.harness.waiting import wait_until

LONG_PRINCIPAL, LONG_MODEL = "P" * 180, "m" * 180
SECRET = "swordfish"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("incidents")
    with ExitStack() as cleanup:
        good, broken, picky = (
            cleanup.enter_context(closing(Upstream(*replies))) for replies in ([], [error(500)], [])
        )
        judge = cleanup.enter_context(closing(Upstream(local=True)))
        backends = {"main": good, LONG_MODEL: good, "flaky": broken, "picky": picky}
        rules = [{"principals": ["O'Brien"], "targets": ["picky"]}]
        rules += [{"max_prompt_tokens": 0, "targets": [LONG_MODEL]}]
        config = chain(
            *(good, broken, picky, judge),
            **callers(folder, app={}),
            models={name: {"backends": [mock.name]} for name, mock in backends.items()},
            aliases={"best": "main"},
            frontend_models={
                "chat": {"rules": rules, "fallback": ["main"]},
                "risky": {"fallback": ["flaky", "main"]},
            },
        )
        config["models"]["main"]["tier"] = 5
        config["models"]["judge"] = {"backends": [judge.name]}
        config["principals"] |= {name: {"roles": ["app"]} for name in ("O'Brien", LONG_PRINCIPAL)}
        gateway = Gateway(folder, config, "--drain-delay", 60, workers=1)
        cleanup.callback(gateway.check_log)
        cleanup.callback(gateway.stop)
        gateway.wait_until_ready()

        def publish(change=lambda _: None, **params):
            change(changed := copy.deepcopy(config))
            answer = gateway.admin.post("/admin/snapshots", json=changed, params=params)
            return answer.raise_for_status().json()["version"]

        def mint(principal):
            return gateway.admin.post("/admin/keys", json={"principal": principal}).json()["id"]

        yield SimpleNamespace(
            gateway=gateway,
            chat=lambda *model, **fields: gateway.chat(*model, headers=as_("app"), **fields),
            list_keys=lambda: gateway.admin.get("/admin/keys").json()["keys"],
            publish=publish,
            mint=mint,
            broken=broken,
            picky=picky,
        )


@pytest.fixture
def open_at(site, visit):
    def open_page(address, **options):
        link = f"{site.gateway.info['admin_url']}/#/{address}"
        signed_in = bearer(site.gateway.admin_token)
        return visit(site.gateway, link=link, extra_http_headers=signed_in, **options)

    return open_page


def rows_in(page):
    return page.get_by_role("table", name="Requests").locator("tbody tr")


@contextmanager
def frozen(gateway):
    os.killpg(gateway.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(gateway.process.pid, signal.SIGCONT)


def test_a_failure_is_explained_without_the_prompt_and_stays_in_the_address(site, open_at):
    def refused(code, param):
        site.picky.script(
            respond({"error": {"message": SECRET, "code": code, "param": param}}, 400)
        )
        return site.chat("picky", prompt=f"It is {SECRET}").headers["x-request-id"]

    told = refused("string_above_max_length", "messages[0].content")
    refused(f"bad_{SECRET}", f"metadata.{SECRET}")
    site.chat(stream=SECRET)
    site.gateway.chat_bytes(f'{{"model": {SECRET}}}', as_("app"))
    assert site.gateway.files_holding(SECRET) == []
    _, quoting, _, not_json = rows_of(site.gateway)[-4:]
    assert quoting["attempt_trail"][0]["upstream_param"] == "metadata"
    assert "JSON" in not_json["error_message"]

    page = open_at(f"requests?open={told}")
    inspector = page.get_by_role("dialog")
    expect(inspector).to_contain_text("string_above_max_length about messages[0].content")
    press(inspector, "Close")
    page.get_by_label("Error code").fill("invalid_field")
    press(page, "Filter")
    expect(rows_in(page)).to_have_count(1)
    rows_in(page).click()
    page.reload()
    expect(inspector).to_contain_text("`stream` must be true or false")
    page.evaluate("location.hash = '#/requests?result=refused&modle=x'")
    expect(page.get_by_text("in the address is not applied")).to_contain_text(
        ["result=refused", "modle=x"]
    )


def test_failovers_wrong_keys_and_unpriced_traffic_show(site, open_at):
    site.chat("risky").raise_for_status()
    for _ in range(3):
        site.gateway.chat(headers=bearer("wrong"))
    page = open_at("overview")
    figures = page.locator(".figure")
    expect(figures.filter(has_text="Wrong or no key").locator("strong")).to_have_text("3")
    expect(figures.filter(has_text="Spend").locator("strong")).to_have_text("no price")
    page.get_by_role("link", name="See what was retried").click()
    expect(rows_in(page)).to_have_text([re.compile("retried.*risky")])

    go_to(page, "Fleet")
    card = page.get_by_role("region", name=site.broken.name)
    expect(card).to_contain_text(re.compile(r"recent failures.*Probed\d+ s ago"))
    card.get_by_role("link", name="1, last upstream_500").click()
    expect(rows_in(page)).to_have_text([re.compile("retried.*risky")])
    press(page, "Pause")
    page.reload()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()

    go_to(page, "Fleet")
    press(page, f"Drain {site.picky.name}")
    expect(page.get_by_role("dialog")).to_contain_text(
        "Nothing would be left to serve: chat (by its route rule:0), picky"
    )
    press(page.get_by_role("dialog"), "Drain")
    expect(page.get_by_text("Drains leave nothing to serve")).to_be_visible()
    page.get_by_role("button", name="Undrain").dblclick()
    expect(page.get_by_role("status")).to_contain_text("Undrained")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_rollback_names_what_it_revokes_and_breaks(site, open_at):
    admin = site.gateway.admin

    def with_faults(config):
        config["providers"][site.picky.name]["api_key_env"] = "NEVER_SET"
        config["frontend_models"]["chat"]["rules"] += [{"action": "jump", "jump_to": "risky"}]

    site.publish(with_faults)
    faulty = admin.delete("/admin/frontend-models/risky").json()["version"]
    page = open_at("history")
    dialog, status = page.get_by_role("dialog"), page.get_by_role("status")
    expect(page.get_by_role("region", name=f"Version {faulty}")).to_contain_text("current")
    newest = site.publish(lambda config: config["principals"].update(guest={"roles": ["app"]}))
    expect(page.get_by_role("region", name=f"Version {newest}")).to_contain_text("current")

    first = site.mint("guest")
    press(page, f"Roll back to version {faulty}")
    expect(dialog).to_contain_text(re.compile(f"{first} of guest.*NEVER_SET.*never matches", re.S))
    second = site.mint("guest")
    press(dialog, "Roll back")
    expect(dialog).to_contain_text(second)
    assert not any(key["revoked"] for key in site.list_keys())
    press(dialog, "Roll back")
    for text in ("were revoked", first, second, "NEVER_SET", "never matches"):
        expect(status).to_contain_text(text)
    site.publish()


def test_a_write_is_safe_to_repeat(site, visit):
    page = visit(site.gateway, "Keys", failures=["net::ERR_", "401"])
    dialog, before, held = page.get_by_role("dialog"), len(site.list_keys()), []
    expect(page.get_by_label("Principal")).to_have_value("app")
    site.publish(lambda config: config["principals"].update(late={"roles": ["app"]}))
    page.get_by_label("Principal").select_option("late")

    def hold_posts(route):
        if route.request.method == "POST":
            held.append(route)
        else:
            route.fallback()

    def next_post():
        wait_until(lambda: page.title() and held, "a write")
        return held.pop()

    page.route("**/admin/keys", hold_posts)
    press(page, "Create key")
    lost = next_post()
    key = lost.fetch().json()["key"]
    lost.abort()
    expect(page.get_by_role("status")).to_contain_text("the answer was lost")
    expect(page.get_by_role("table", name="Keys")).to_contain_text("late")

    page.get_by_label("Name").focus()
    for _ in range(2):
        page.keyboard.press("Enter")
    next_post().continue_()
    expect(page.get_by_label("The new key")).to_have_value(key)
    page.keyboard.press("Enter")
    press(dialog, "Done")
    assert (len(site.list_keys()), held, site.gateway.files_holding(key)) == (before + 1, [], [])

    press(page, "Create key")
    pending = next_post()
    answer = pending.fetch()
    press(page, "Sign out")
    pending.fulfill(response=answer)
    expect(page.get_by_label("Admin token")).to_be_focused()
    expect(dialog).to_have_count(0)

    repeat = {"json": {"principal": "app"}, "headers": {"idempotency-key": "once"}}
    made = site.gateway.admin.post("/admin/keys", **repeat).json()
    site.gateway.admin.delete(f"/admin/keys/{made['id']}")
    assert code_of(site.gateway.admin.post("/admin/keys", **repeat)) == (409, "already_created")


def test_dry_runs_agree_or_say_what_they_assumed_and_long_names_fit_a_phone(site, open_at):
    site.publish(
        lambda config: config.update(classifier={"llm": {"enabled": True, "model": "judge"}})
    )
    real = site.chat(prompt="")
    page = open_at("routing", viewport={"width": 375, "height": 700})
    decision = page.get_by_role("region", name="Decision")

    def outcome(text):
        page.get_by_role("button", name="Dry run").press("Enter")
        expect(decision).to_contain_text(text)

    outcome(f"Route{real.headers['x-fastproxy-route']}Tries{LONG_MODEL}")
    expect(decision).to_be_in_viewport(ratio=0.9)
    expect(decision).to_contain_text("A real request asks classifier.llm")
    expect(page.locator(".rule .why").first).to_contain_text("principals: [O'Brien], but")
    page.get_by_label("Pin").fill("flaky")
    expect(decision).to_have_count(0)
    outcome("Triesflaky")
    expect(page.get_by_text("the pin decides")).to_be_visible()
    page.get_by_label("Pin").fill("")
    for name in ("auto", "best", "main"):
        page.get_by_label("Asked for").select_option(name)
        outcome("Triesmain")
    page.get_by_label("Principal").select_option("Anonymous")
    outcome(f"Denied with {site.gateway.chat().status_code}")

    key = site.mint(LONG_PRINCIPAL)
    for screen, wanted in {
        "Keys": page.get_by_role("button", name=f"Revoke {key}"),
        "Overview": page.locator("tr", has_text=LONG_MODEL).get_by_text("no price"),
        "Requests": page.locator("tr", has_text=LONG_MODEL).get_by_text("no price"),
    }.items():
        go_to(page, screen)
        expect(wanted).to_be_visible()
        box = wanted.bounding_box()
        assert box["x"] + box["width"] <= 375, screen


def test_a_rollout_and_a_shadow_are_shown_side_by_side(site, open_at):
    def shadowed(config):
        config["frontend_models"]["chat"]["shadow"] = {"target": LONG_MODEL, "percent": 100}

    site.publish(shadowed)
    site.chat().raise_for_status()
    version = site.publish(lambda config: config["aliases"].update(best="flaky"), canary="25,50")
    site.chat("main").raise_for_status()
    page = open_at("routing?model=best&side=candidate")
    press(page, "Dry run")
    expect(page.get_by_role("region", name="Decision")).to_contain_text("Triesflaky")
    page.get_by_role("link", name="Compare the sides").click()
    rollout = page.get_by_role("region", name="Latest rollout")
    expect(rollout).to_contain_text(re.compile("waiting for 100.*1 of 2.*Requests(01|10)at least"))
    expect(page.get_by_role("table", name="Shadow of chat")).to_contain_text(f"main{LONG_MODEL}")
    press(page, f"Abort version {version}")
    press(page.get_by_role("dialog"), "Abort")
    expect(rollout).to_contain_text(re.compile("rolled back.*Verdictaborted by dashboard"))

    version = site.publish(canary="10")
    press(page, f"Promote version {version}")
    press(page.get_by_role("dialog"), "Promote")
    expect(page.get_by_role("status")).to_contain_text(f"Version {version} was promoted")
    assert site.gateway.admin.get("/admin/snapshots/current").json()["version"] == version


def test_a_frozen_gateway_looks_stale_and_recovers_and_a_draining_one_says_so(site, open_at):
    site.chat().raise_for_status()
    page = open_at("requests", failures=["net::ERR_"])
    alert, freshness = page.get_by_role("alert"), page.locator(".freshness")
    expect(freshness).to_contain_text("Updated")
    with frozen(site.gateway):
        expect(alert).to_have_text("The gateway does not answer.")
        expect(freshness).to_contain_text("Stale")
        page.get_by_label("Result").select_option("cached")
        expect(rows_in(page)).to_have_count(0)
    expect(page.get_by_text("None has result “cached”")).to_be_visible()
    expect(page.locator(".alerts")).to_be_empty()
    expect(freshness).to_contain_text("Updated")
    site.gateway.process.terminate()
    expect(alert).to_contain_text("shutting down")
