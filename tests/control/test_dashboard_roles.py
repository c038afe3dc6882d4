"""What each role sees of the dashboard. `visit` fails a test on any call that was refused."""

import re
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.harness.browser import MARKUP, go_to, press
from tests.harness.client import bearer
from tests.harness.gateway import Gateway
from tests.harness.issuer import Issuer
from tests.harness.money import as_, each_call, priced
from tests.harness.upstream import Upstream

VIEWERS_SCREENS = ["Overview", "Spend", "Fleet", "Requests", "Routing", "Rollout", "History"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`app` of the project `shop` has spent $1, and `lab` $1 more under that label."""
    folder = tmp_path_factory.mktemp("roles")
    with ExitStack() as cleanup:
        paid, unpriced, login = (cleanup.enter_context(closing(Upstream())) for _ in range(3))
        issuer = Issuer(login)
        config = priced(
            folder,
            {paid: each_call(1), unpriced: {}},
            {"app": {"project": "shop"}, "lab": {}},
            projects={"shop": {"budget": {"daily_max_usd": 40, "monthly_max_usd": 500}}},
        )
        config["oidc"] = {
            "issuer": issuer.url,
            "audience": "fastproxy",
            "admin_groups": {"finance": "viewer"},
        }
        gateway = Gateway(folder, config, workers=1)
        cleanup.callback(gateway.check_log)
        cleanup.callback(gateway.stop)
        gateway.wait_until_ready()
        config["oidc"]["admin_groups"]["ops"] = "operator"
        declared = {"x-fastproxy-author": "grace"}
        gateway.admin.post("/admin/snapshots", json=config, headers=declared).raise_for_status()
        gateway.chat(headers=as_("app")).raise_for_status()
        gateway.chat(headers=as_("lab") | {"x-fastproxy-project": "shop"}).raise_for_status()
        gateway.chat(unpriced.name, headers=as_("lab")).raise_for_status()
        yield SimpleNamespace(
            gateway=gateway,
            issuer=issuer,
            url=gateway.info["admin_url"],
            paid=paid.name,
            unpriced=unpriced.name,
        )


@pytest.fixture
def visit_as(site, visit):
    def open_page(name, role, project=None, **options):
        wanted = {"name": name, "role": role, "project": project}
        token = site.gateway.admin.post("/admin/tokens", json=wanted).json()["token"]
        return visit(site.gateway, link=f"{site.url}/#token={token}", **options)

    return open_page


def signed_in(page):
    return page.get_by_role("group", name="Signed in as").locator("div")


def screens(page):
    return page.get_by_role("navigation").get_by_role("link")


def test_a_viewer_reads_and_dry_runs_but_changes_nothing(site, visit_as):
    page = visit_as(MARKUP, "viewer")
    expect(signed_in(page)).to_have_text([MARKUP, "viewer"])
    expect(screens(page)).to_have_text(VIEWERS_SCREENS)
    models = page.get_by_role("table", name="Busiest models").locator("tbody tr")
    for name, step in [("5 min", "5 s"), ("24 hours", "hour")]:
        press(page, name)
        expect(page.get_by_role("img", name=f"requests per {step}")).to_be_visible()
        expect(models).to_contain_text(["$2.00", "no price"])
    for screen in ("Spend", "Requests"):
        go_to(page, screen)
        expect(page.get_by_role("table", name=screen)).to_contain_text("lab")
    go_to(page, "Routing")
    page.get_by_label("Principal").select_option("app")
    press(page, "Dry run")
    expect(page.get_by_role("region", name="Decision")).to_contain_text(site.paid)
    for screen, region in [("Fleet", site.paid), ("History", "Version 1")]:
        go_to(page, screen)
        expect(page.get_by_role("region", name=region)).to_be_visible()
        expect(page.locator("main button")).to_have_count(0)
    expect(page.get_by_role("region", name="Version 2")).to_contain_text("· admin (grace) ·")
    expect(page.get_by_role("region", name="Version 1")).to_contain_text("· no token recorded (")
    page.goto(f"{site.url}/#/keys")
    expect(page.get_by_text("The role viewer does not include Keys.")).to_be_visible()


def test_an_operator_drains_empties_the_cache_and_rolls_back(site, visit_as):
    admin = site.gateway.admin
    admin.put("/admin/projects/mistake", json={}).raise_for_status()
    page = visit_as("olga", "operator", failures=["403"])
    dialog, status = page.get_by_role("dialog"), page.get_by_role("status")
    expect(screens(page)).to_have_text(VIEWERS_SCREENS)
    go_to(page, "Fleet")
    press(page, f"Drain {site.unpriced}")
    press(dialog, "Drain")
    press(page, f"Undrain {site.unpriced}")
    press(page, "Empty the cache")
    press(dialog, "Empty")
    expect(status).to_contain_text("Emptied the cache")

    go_to(page, "History")
    press(page, "Roll back to version 1")
    expect(status).to_contain_text("only an admin may")
    press(page, "Roll back to version 2")
    expect(dialog.get_by_role("listitem")).to_have_text(["projects.mistake{}"])
    press(dialog, "Roll back")
    expect(page.get_by_role("region", name="Version 4")).to_contain_text("· olga (dashboard) ·")
    entries = admin.get("/admin/audit").json()["entries"]
    done = {each["action"] for each in entries if each["token"] == "olga"}
    assert done == {"drain", "undrain", "cache.empty", "rollback"}
    assert list(admin.get("/admin/projects").json()) == ["shop"]


def test_a_team_admin_has_one_project(site, visit_as):
    page = visit_as("tess", "team-admin", "shop")
    expect(signed_in(page)).to_have_text(["tess", "team-admin · shop"])
    expect(screens(page)).to_have_text(["Overview", "Spend", "Requests", "Keys"])
    expect(page.locator(".budget")).to_contain_text(["$1.00 of $40.00", "$1.00 of $500.00"])
    go_to(page, "Spend")
    press(page, "Project")
    page.get_by_role("link", name="shop").click()
    expect(page.get_by_role("table", name="Requests").locator("tbody tr")).to_have_count(2)
    expect(page.get_by_label("Project")).to_have_count(0)

    go_to(page, "Keys")
    expect(page.get_by_label("Principal").locator("option")).to_have_text(["app"])
    page.get_by_label("Name").fill(MARKUP)
    press(page, "Create key")
    press(page, "Done")
    expect(page.get_by_role("table", name="Keys")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Revoke key_").click()
    press(page.get_by_role("dialog"), "Revoke")
    expect(page.get_by_role("table", name="Keys")).to_contain_text("revoked")


def test_a_refusal_signs_nobody_out(site, visit_as):
    page = visit_as("tom", "team-admin", "shop", failures=["403"])
    expect(signed_in(page).first).to_have_text("tom")
    page.goto(f"{site.url}/#/requests?project=other")
    expect(page.get_by_role("alert")).to_contain_text("sees only the project `shop`")
    press(page, "Clear")
    expect(page.get_by_role("table", name="Requests")).to_be_visible()


def test_an_admin_pages_through_the_audit_log(site, visit):
    admin = site.gateway.admin
    for number in range(51):
        admin.delete(f"/admin/keys/missing{number}", headers={"x-fastproxy-author": MARKUP})
    page = visit(site.gateway, "Audit")
    expect(screens(page)).to_have_text([*VIEWERS_SCREENS, "Keys", "Audit"])
    entries = page.get_by_role("table", name="Audit log").locator("tbody tr")
    expect(entries).to_have_count(50)
    expect(entries.first.get_by_role("cell")).to_contain_text(
        [f"admin ({MARKUP})", "keys.revoke", "missing50", "refused", "status: 404"]
    )
    press(page, "Older")
    expect(entries.first).to_contain_text("missing0")
    expect(entries.last).to_contain_text(re.compile("local.*publish.*done"))
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    press(page, "Newer")
    expect(entries.first).to_contain_text("missing50")


def test_a_proxys_token_signs_in_without_asking(site, visit):
    token = site.issuer.token(groups=["ops"])
    page = visit(site.gateway, "Fleet", link=site.url, extra_http_headers=bearer(token))
    expect(signed_in(page)).to_have_text(["ann", "operator"])
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
    page.context.set_extra_http_headers({"x-forwarded-access-token": token})
    press(page, "Empty the cache")
    press(page.get_by_role("dialog"), "Empty")
    expect(page.get_by_role("status")).to_contain_text("Emptied the cache")

    lapsed = {"status": 302, "headers": {"location": f"{site.url}/login"}}
    page.route("**/admin/fleet", lambda route: route.fulfill(**lapsed))
    expect(page.get_by_role("alert")).to_contain_text("Reload to sign in again")


def test_a_jwt_that_is_not_let_in_says_why_and_a_pasted_one_works(site, visit):
    guest = {"x-forwarded-access-token": site.issuer.token(groups=["guests"])}
    page = visit(site.gateway, link=site.url, extra_http_headers=guest, failures=["401", "403"])
    expect(page.get_by_role("alert")).to_contain_text("none of your groups has a role")
    page.get_by_label("Admin token").fill(site.issuer.token(groups=["finance"], exp=1))
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("the token has expired")
    page.get_by_label("Admin token").fill(site.issuer.token(groups=["finance"], sub="bob"))
    press(page, "Sign in")
    expect(signed_in(page)).to_have_text(["bob", "viewer"])
