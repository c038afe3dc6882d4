"""The dashboard, in a real browser."""

import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from fastproxy.services.usage.recent import recent as read_recent
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.database import reading
from tests.harness.browser import MARKUP, go_to, press
from tests.harness.client import bearer
from tests.harness.cluster import needs_redis
from tests.harness.configs import callers, chain, key_of
from tests.harness.fleets import discovering, document, list_in
from tests.harness.gateway import Gateway
from tests.harness.replies import error, hang
from tests.harness.waiting import wait_until

SCREENS = {
    "Overview": ".chart canvas",
    "Spend": "tbody tr",
    "Fleet": ".provider",
    "Requests": "tbody tr",
    "Routing": ".rule",
    "Rollout": ".empty",
    "History": ".version",
    "Keys": ".empty",
    "Audit": "tbody tr",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("demo"), None, "--demo", workers=1)
    try:
        gateway.wait_until_ready().chat().raise_for_status()
        yield gateway
    finally:
        gateway.stop()
    gateway.check_log()


def test_only_the_files_are_open_and_they_carry_a_strict_policy(demo):
    with httpx.Client(base_url=demo.info["admin_url"], trust_env=False) as stranger:
        page = stranger.get("/").raise_for_status()
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        unchanged = stranger.get("/", headers={"if-none-match": page.headers["etag"]})
        assert unchanged.status_code == 304
        assert "MIT" in stranger.get("/static/vendor/uPlot.LICENSE.txt").text
        for path in ("/static/", "/static/missing.js", "/api/stats/recent"):
            assert stranger.get(path).status_code == 401


def test_the_demo_prints_a_link_that_signs_in(demo, visit):
    link, token = re.search(r"http\S+/#token=(\S+)", demo.log).group(0, 1)
    page = visit(demo, link=link)
    expect(page.get_by_role("img", name="Traffic")).to_be_visible()
    assert token not in page.url
    assert demo.log.count(token) == 1
    assert demo.admin_token not in demo.log


def test_signing_in_and_out_by_keyboard(demo, visit):
    page = visit(demo, link=f"{demo.info['admin_url']}/#/fleet", failures=["401"])
    token = page.get_by_label("Admin token")
    expect(token).to_be_focused()
    token.fill("wrong")
    token.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the admin token.")
    token.fill(demo.admin_token)
    token.press("Enter")
    expect(page.get_by_role("heading", name="Fleet")).to_be_focused()
    page.reload()
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(token).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_token_that_stops_working_leads_back_to_the_form(demo, visit):
    page = visit(demo, link=f"{demo.info['admin_url']}/#token=stale", failures=["401"])
    expect(page.get_by_role("alert")).to_contain_text("does not accept that token")
    expect(page.get_by_label("Admin token")).to_be_visible()


def test_the_overview_charts_every_range(demo, visit):
    page = visit(demo)
    expect(page.get_by_role("table", name="Busiest models")).to_contain_text("echo-")
    expect(page.get_by_text("of $5.00")).to_be_visible()
    for name, step in [("24 hours", "hour"), ("1 hour", "minute"), ("30 days", "hour")]:
        press(page, name)
        expect(page.get_by_role("img", name=f"requests per {step}")).to_be_visible()
    page.get_by_role("img", name="Spend").hover()
    expect(page.locator(".tooltip:visible")).to_contain_text("Budget, spread evenly")


def test_recent_minutes_agree_with_the_rows(launch, upstream, monkeypatch):
    gateway = launch(chain(upstream()), workers=1)
    for model in ("chat", "chat", "missing"):
        gateway.chat(model)
    recent = gateway.admin.get("/api/stats/recent").json()
    rows = gateway.admin.get("/api/stats/requests?result=allowed").json()["requests"]
    assert (recent["total"]["requests"], recent["total"]["errors"]) == (3, 1)
    assert recent["total"]["p95_latency_ms"] == pytest.approx(
        max(row["latency_ms"] for row in rows), abs=0.01
    )
    assert sum(point["requests"] for point in recent["series"]) == 3
    assert recent["series"][0]["requests"] > 0
    assert (recent["results"]["allowed"], recent["truncated"]) == (2, False)
    for query in ("minutes=0", "minutes=61", "model=chat"):
        assert gateway.admin.get(f"/api/stats/recent?{query}").status_code == 400

    monkeypatch.setattr("fastproxy.services.usage.recent.MOST_ROWS", 2)
    with reading(DataDir(gateway.data_dir).ledger) as ledger:
        newest = read_recent(ledger, {}, 5, time.time())
    assert (newest["total"]["requests"], newest["truncated"]) == (2, True)


def test_a_gateway_too_busy_for_minutes_opens_on_hours(demo, visit):
    page = visit(demo, "Keys")
    busy = demo.admin.get("/api/stats/recent").json() | {"truncated": True}
    page.route("**/api/stats/recent?*", lambda route: route.fulfill(json=busy))
    go_to(page, "Overview")
    expect(page.get_by_role("img", name="requests per hour")).to_be_visible()
    press(page, "5 min")
    expect(page.get_by_text("too busy to read whole")).to_be_visible()


@needs_redis
def test_a_cluster_is_shown_whole_and_what_is_local_says_so(cluster, upstream, visit):
    here, there = cluster.form(chain(upstream()), count=2)
    for node in (here, there, there):
        node.chat().raise_for_status()
    own, other = (node.fleet()["cluster"]["node"] for node in (here, there))
    page = visit(here)
    requests = page.locator(".figure", has_text="Requests").locator("strong")
    expect(page.get_by_role("button", pressed=True)).to_have_text("24 hours")
    expect(requests).to_have_text("3")
    press(page, "5 min · this node")
    expect(requests).to_have_text("1")
    go_to(page, "Requests")
    expect(page.get_by_text(f"this node only: {own}")).to_be_visible()

    go_to(page, "Fleet")
    nodes = page.get_by_role("table", name="Nodes").locator("tbody tr")
    expect(nodes).to_have_count(2)
    expect(nodes.filter(has_text="this node")).to_contain_text(own)
    expect(page.get_by_role("table", name="Workers")).to_contain_text(other)
    expect(page.locator(".notice")).to_have_count(0)
    cluster.redis.kill()
    for screen in ("Fleet", "Overview"):
        go_to(page, screen)
        expect(page.locator(".notice", has_text="serving the last snapshot")).to_be_visible()


def test_draining_and_undraining_a_provider(demo, visit):
    page = visit(demo, "Fleet")
    card = page.get_by_role("region", name="gpu-a")
    expect(card).to_contain_text("active")
    expect(page.get_by_role("table", name="Workers")).to_contain_text(
        str(demo.fleet()["workers"][0]["pid"])
    )
    press(card, "Drain gpu-a")
    press(page.get_by_role("dialog"), "Drain")
    undrain = card.get_by_role("button", name="Undrain gpu-a")
    expect(undrain).to_be_focused()
    assert demo.state_of("gpu-a")["drained"]
    page.keyboard.press("Enter")
    expect(card).to_contain_text("healthy")
    assert not demo.state_of("gpu-a")["drained"]


def test_endpoints_show_their_waiting_tokens_and_cached_share(launch, upstream, tmp_path, visit):
    mocks, file = [upstream(), upstream()], tmp_path / "engines.txt"
    list_in(file, *mocks)
    gateway = launch(discovering("gpus", "http://gpus.test/v1", {"file": str(file)}))
    for _ in range(2):
        gateway.chat(prompt=document(1))
    [holder] = (each for each in mocks if each.calls)
    holder.script(hang)
    gateway.begin(prompt=document(1, 6000) + "a" * 40_000, stream=True)

    page = visit(gateway, "Fleet")
    endpoints = page.get_by_role("table", name="Endpoints of gpus")
    row = endpoints.locator("tr", has_text=holder.authority)
    expect(row).to_contain_text(re.compile(r"healthy.*\d,\d{3}.*4\d(\.\d)?% predicted"))
    expect(page.get_by_role("region", name="gpus")).to_contain_text("2 of 2 healthy")
    press(row, f"Drain {holder.authority}")
    press(page.get_by_role("dialog"), "Drain")
    expect(row).to_contain_text("draining")
    file.unlink()
    expect(page.get_by_text("The last list is kept")).to_contain_text("No such file")


def test_requests_are_filtered_and_paged(demo, visit):
    for _ in range(53):
        demo.chat("missing", headers={"x-fastproxy-session": "paged"})
    page = visit(demo, "Requests")
    rows = page.locator("tbody tr")
    page.get_by_label("Session").fill("paged")
    press(page, "Filter")
    expect(rows.filter(has_text="missing")).to_have_count(50)
    press(page, "Older")
    expect(rows).to_have_count(3)
    press(page, "Resume")
    expect(rows).to_have_count(50)
    page.get_by_label("Result").select_option("cached")
    expect(page.get_by_text("No request matches")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Session")).to_have_value("paged")
    press(page, "Clear")
    expect(rows.first).to_be_visible()


def test_a_dry_run_lights_up_the_deciding_rule(demo, visit):
    page = visit(demo, "Routing")
    rules, decider = page.locator(".rule"), page.locator(".rule[aria-current]")
    page.get_by_label("Class").select_option("billing")
    press(page, "Dry run")
    expect(decider).to_contain_text("class: billing")
    expect(rules.nth(0)).to_contain_text("min_prompt_tokens: 100000, but")
    expect(rules.nth(2)).to_contain_text("not reached")

    page.get_by_label("Class").select_option("")
    page.get_by_placeholder("What a user would write").fill("Propose an architecture")
    press(page, "Dry run")
    expect(decider).to_contain_text("Otherwise")
    expect(page.get_by_role("region", name="Decision")).to_contain_text("echo-large on cloud")

    page.get_by_label("Prompt tokens").fill("200000")
    press(page, "Dry run")
    expect(page.get_by_text("Denied with 413: too long")).to_be_visible()

    page.get_by_label("Headers").fill("no colon")
    press(page, "Dry run")
    expect(page.get_by_role("status")).to_contain_text("as name: value")
    expect(decider).to_have_count(0)


def test_every_screen_fits_a_phone_in_the_dark(demo, visit):
    page = visit(demo, viewport={"width": 375, "height": 700}, color_scheme="dark")
    for screen, content in SCREENS.items():
        go_to(page, screen)
        expect(page.locator(content).first).to_be_visible()
        wait_until(lambda: page.evaluate("document.body.scrollWidth") <= 375, f"{screen} to fit")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    press(page, "Switch to the light theme")
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_attempts_are_inspected_and_markup_stays_text(launch, upstream, visit):
    broken, healthy = upstream(error(500)), upstream()
    models = {"first": {"backends": [broken.name]}, MARKUP: {"backends": [healthy.name]}}
    rules = [
        {"position": 9, "targets": ["first", MARKUP], "tag": MARKUP},
        {"position": 1, "stream": True, "action": "deny"},
    ]
    config = chain(broken, healthy, models=models, frontend_models={"chat": {"rules": rules}})
    gateway = launch(config, workers=1)
    gateway.chat(headers={"x-fastproxy-session": MARKUP}).raise_for_status()

    page = visit(gateway)
    page.get_by_role("link", name=MARKUP).click()
    page.get_by_role("button", name="Inspect").press("Enter")
    inspector = page.get_by_role("dialog")
    expect(inspector.get_by_role("listitem")).to_contain_text(
        [f"first on {broken.name}500", f"{MARKUP} on {healthy.name}200"]
    )
    expect(inspector.locator("dd", has_text=MARKUP)).to_have_count(3)
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Inspect")).to_be_focused()

    go_to(page, "Routing")
    press(page, "Dry run")
    expect(page.locator(".rule[aria-current]")).to_contain_text(f"tag {MARKUP}")
    go_to(page, "History")
    expect(page.locator(".version")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_a_key_is_shown_once_and_revoked(launch, upstream, visit, tmp_path):
    gateway = launch(chain(upstream(), **callers(tmp_path, ada={})), workers=1)
    page = visit(gateway, "Keys")
    expect(page.get_by_text("No keys yet")).to_be_visible()
    page.get_by_label("Expires").select_option("30d")
    press(page, "Create key")
    key = page.get_by_label("The new key").input_value()
    assert gateway.chat(headers=bearer(key)).status_code == 200
    press(page, "Done")
    expect(page.locator("dialog")).to_have_count(0)
    assert key not in page.content()

    page.get_by_role("button", name="Revoke key_").click()
    press(page.get_by_role("dialog"), "Revoke")
    expect(page.get_by_role("table")).to_contain_text("revoked")
    assert gateway.chat(headers=bearer(key)).status_code == 401


def test_a_rollback_is_confirmed_and_never_undoes_an_unseen_change(
    launch, upstream, visit, tmp_path
):
    gateway = launch(chain(upstream(), **callers(tmp_path, ada={})), workers=1)
    gateway.admin.put("/admin/projects/seen", json={}).raise_for_status()
    page = visit(gateway, "History", failures=["412"])
    dialog = page.get_by_role("dialog")
    expect(page.get_by_role("region", name="Version 2")).to_contain_text("projects.seen")

    press(page, "Roll back to version 1")
    press(dialog, "Cancel")
    press(page, "Roll back to version 1")
    expect(dialog).to_contain_text("projects.seen")
    gateway.admin.put("/admin/projects/unseen", json={}).raise_for_status()
    press(dialog, "Roll back")
    expect(page.get_by_role("status")).to_contain_text("nothing was rolled back")
    expect(page.get_by_role("region", name="Version 3")).to_contain_text("current")

    press(page, "Roll back to version 1")
    press(dialog, "Roll back")
    expect(page.get_by_role("region", name="Version 4")).to_contain_text("dashboard")
    assert gateway.admin.get("/admin/projects").json() == {}
    assert gateway.chat(headers=bearer(key_of("ada"))).status_code == 200


def test_an_empty_gateway_and_then_a_stopped_one(launch, visit):
    gateway = launch({"anonymous": True}, workers=1)
    page = visit(gateway, failures=["net::ERR_"])
    for screen, message in {
        "Overview": "No requests in this range",
        "Spend": "No requests on these days",
        "Requests": "No requests yet",
        "Routing": "No frontend models",
        "Keys": "No principals",
        "Fleet": "No providers",
    }.items():
        go_to(page, screen)
        expect(page.get_by_text(message)).to_be_visible()
    gateway.stop()
    expect(page.get_by_role("alert")).to_have_text("The gateway does not answer.")
