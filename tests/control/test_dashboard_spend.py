"""The dashboard's Spend screen, and what leads to it and from it, in a real browser."""

import csv
import re
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from tests.harness.browser import MARKUP, go_to, press
from tests.harness.client import bearer
from tests.harness.clocks import Clock
from tests.harness.configs import callers, chain
from tests.harness.gateway import Gateway
from tests.harness.money import as_, each_call
from tests.harness.replies import USAGE, completion, respond
from tests.harness.upstream import Upstream

LONG_NAME = MARKUP.ljust(200, "W")
LABELS = [f"label{number}" for number in range(51)]
# The clock's noon is 2 o'clock on the next day there: 26 March 2080.
ZONE = "Pacific/Kiritimati"


def configuration(folder, healthy, silent, broken):
    def model(mock, usd):
        return {"backends": [mock.name], **each_call(usd)}

    models = {f"cheap{number}": model(healthy, 0.01) for number in range(9)} | {
        "dear": model(healthy, 2),
        "unpriced": {"backends": [healthy.name]},
        "guessed": model(silent, 0.25),
        "failing": model(broken, 0.5),
    }
    config = chain(
        *(healthy, silent, broken),
        **callers(folder, app={}, ada={}, lab={}),
        models=models,
        frontend_models={"chat": {"rules": [{"targets": ["failing", "cheap0"], "tag": "risky"}]}},
        projects={"shop": {"budget": {"monthly_max_usd": 100}}, **{name: {} for name in LABELS}},
        budgets={"timezone": ZONE},
    )
    principals = config["principals"]
    principals["app"] |= {"project": "shop", "end_users": {"required": True}}
    principals["ada"] |= {"budget": {"daily_max_usd": 10}, "end_users": {}}
    return config


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """It has $0.76 spent in January, $2 in February, $0.25 yesterday, and the rest today."""
    folder = tmp_path_factory.mktemp("spend")
    clock = Clock(folder / "clock")
    clock.show(-60)
    uncounted = respond(completion("Hi") | {"usage": None})
    charged_failure = respond({"error": {"code": 502}, "usage": USAGE})
    with ExitStack() as cleanup:
        replies = [], [uncounted], [charged_failure]
        mocks = [cleanup.enter_context(closing(Upstream(*each))) for each in replies]
        gateway = Gateway(folder, configuration(folder, *mocks), env=clock.env, workers=1)
        cleanup.callback(gateway.check_log)
        cleanup.callback(gateway.stop)
        gateway.wait_until_ready()

        def send(model, headers, **fields):
            gateway.chat(model, headers=headers, **fields).raise_for_status()

        send("guessed", as_("lab"))
        for label in LABELS:
            send("cheap0", as_("lab") | {"x-fastproxy-project": label})
        clock.show(-26)
        send("dear", as_("lab"))
        clock.show(-1)
        send("guessed", as_("lab"))
        clock.show(0)
        minted = gateway.admin.post("/admin/keys", json={"principal": "ada"}).json()
        for _ in range(3):
            send("dear", bearer(minted["key"]) | {"x-fastproxy-project": "shop"}, user=LONG_NAME)
        for number in range(130):
            send(f"cheap{number % 9}", as_("app"), user=f"user{number % 65}")
        send("unpriced", as_("lab"))
        send("chat", as_("app"), user="unlucky")
        yield gateway


def lines_of(page, name="Spend"):
    return page.get_by_role("table", name=name).locator("tbody tr")


def cells_of(page, name):
    return lines_of(page).filter(has_text=name).get_by_role("cell")


def test_the_overview_says_what_it_cut_and_spend_shows_it_all(gateway, visit):
    page = visit(gateway)
    expect(page.get_by_text("8 of 12 models")).to_contain_text("dear cost most: $6.00")
    page.get_by_role("link", name="See spend by model").click()
    expect(lines_of(page).first).to_have_text(re.compile(r"^dear.*\$6\.00$"))
    expect(cells_of(page, "unpriced").nth(5)).to_have_text("no price")
    expect(cells_of(page, "failing").nth(5)).to_have_text("$0.50")

    page.get_by_label("Period").select_option("This month")
    expect(cells_of(page, "guessed").nth(5)).to_have_text("≈ $0.251 estimated")
    expect(cells_of(page, "Total").nth(5)).to_have_text("≈ $8.061 estimated1 with no price")
    press(page, "Principal")
    expect(lines_of(page)).to_contain_text(["ada", "app", "lab", "Total"])
    press(page, "Tag")
    expect(cells_of(page, "risky").nth(5)).to_have_text("$0.51")
    press(page, "Project")
    expect(cells_of(page, "shop")).to_contain_text(["$1.81", "$6.00", "$7.81"])
    expect(cells_of(page, "Total")).to_contain_text(["$1.81", "$6.00", "$8.06"])
    press(page, "Key")
    expect(lines_of(page).first).to_contain_text(re.compile(r"key_\w+ ada"))
    lines_of(page).first.get_by_text("$6.00").click()
    expect(lines_of(page, "Requests")).to_contain_text(["dear"] * 3)
    expect(lines_of(page, "Requests")).to_have_count(3)


def test_days_are_the_gateways_and_budgets_say_when_they_run_out(gateway, visit):
    page = visit(gateway, "Spend", timezone_id="UTC", locale="en-US", failures=["400"])
    total, period = cells_of(page, "Total").nth(5), page.get_by_label("Period")
    expect(page.get_by_text(f"2080-03-01 to 2080-03-26, in {ZONE}")).to_be_visible()
    # $6 in the day's first two hours leaves $4 for 80 minutes.
    expect(lines_of(page, "Budgets")).to_have_text(
        [re.compile(r"^ada.*\$6\.00of \$10\.00.*runs outMar 25, 13:2"), re.compile(r"^shop.*lasts")]
    )
    period.select_option("Today")
    expect(total).to_contain_text("$7.81")
    page.get_by_label("First day").fill("2080-03-27")
    press(page, "Show days")
    expect(page.get_by_role("alert")).to_contain_text("must be earlier")
    expect(total).to_have_count(0)
    for label in ("First day", "Last day"):
        page.get_by_label(label).fill("2080-03-25")
    press(page, "Show days")
    page.reload()
    expect(total).to_contain_text("$0.25")
    expect(period).to_have_value("days")

    period.select_option("February 2080")
    expect(total).to_have_text("$2.00")
    page.get_by_role("link", name="lab").click()
    expect(page.get_by_label("Last day")).to_have_value("2080-02-29")
    expect(lines_of(page, "Requests")).to_have_text([re.compile("dear")])
    page.go_back()
    expect(period).to_have_value("2080-02")

    period.select_option("January 2080")
    press(page, "Project")
    expect(cells_of(page, "No project")).to_contain_text(["$0.25"])
    press(page, "Spend")
    # The rest now holds one label's cent, and the $0.25 that named no project.
    expect(cells_of(page, "The rest")).to_contain_text(["$0.01", "$0.26"])
    expect(cells_of(page, "Total")).to_contain_text(["$0.51", "$0.76"])


def test_a_long_list_is_cut_and_sorted_but_downloaded_whole(gateway, visit):
    page = visit(gateway, "Spend", viewport={"width": 375, "height": 900})
    press(page, "End user")
    lines = lines_of(page)
    expect(lines).to_have_count(52)
    expect(lines.first.get_by_role("link")).to_have_text(LONG_NAME)
    expect(lines.first.get_by_text("$6.00")).to_be_in_viewport(ratio=1)
    expect(page.locator("main img")).to_have_count(0)
    expect(lines.nth(50)).to_have_text(re.compile(r"^The rest36.*\$0\.36$"))

    for _ in range(2):
        press(page, "Requests")
    page.reload()
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Requests")
    expect(lines.first).to_contain_text("unlucky")
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert download.value.suggested_filename == "spend-by-end_user-2080-03-01-to-2080-03-26.csv"
    saved = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert (len(saved), saved[0]["end_user"], saved[-1]["end_user"]) == (68, "unlucky", LONG_NAME)
    assert sum(int(line["cost_nanos"]) for line in saved) == 8_060_000_000


def test_end_users_and_other_charges_in_requests_and_the_dry_run(gateway, visit):
    page = visit(gateway, "Requests")
    page.get_by_label("End user").fill("unlucky")
    press(page, "Filter")
    expect(lines_of(page, "Requests")).to_have_count(1)
    page.get_by_role("button", name="Inspect").click()
    inspector = page.get_by_role("dialog")
    expect(inspector).to_contain_text("End userunlucky")
    expect(inspector.locator("section", has_text="Other charges")).to_contain_text(
        re.compile(r"failing on \w+, 11 → 7 tokens\$0\.50")
    )
    press(inspector, "Close")

    go_to(page, "Routing")
    decision = page.get_by_role("region", name="Decision")
    page.get_by_label("Principal").select_option("app")
    press(page, "Dry run")
    expect(decision).to_contain_text("must name an end user")
    page.get_by_label("End user").fill("unlucky")
    press(page, "Dry run")
    expect(decision).to_contain_text(re.compile("failing.*End userunlucky"))
