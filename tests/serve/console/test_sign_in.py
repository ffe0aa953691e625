"""Signing in, and what becomes of a tab when its session ends."""

import pytest
from playwright.async_api import expect

from quarterdeck.serve import Token
from tests.serve.company import company
from tests.serve.console.bank import bank, decisions, item_of, refunds
from tests.serve.console.driving import button, console, look_again, opened
from tests.serve.serving import serving, until

pytestmark = pytest.mark.asyncio(loop_scope="session")

PROVIDER = "Sign in with 127.0.0.1"


async def sign_in_as(page, account):
    await button(page, PROVIDER).click()
    await page.get_by_label("Account").fill(account)
    await button(page, "Go on").click()


async def test_an_approver_signs_in_at_the_provider_and_loses_her_say_with_her_group(browser):
    async with company(recheck=0) as firm:
        items = [await firm.waiting(f"refund A{n} 200") for n in range(3)]
        link = f"{firm.url}/#/inbox/{items[1].rpartition('/')[2]}"
        async with opened(browser, link, also=[firm.issuer]) as page:
            await sign_in_as(page, "u1")
            await expect(page.locator("#who")).to_have_text("maria@example.com")
            await expect(page).to_have_url(link)
            await expect(page.locator(".case")).to_contain_text("A1")
            await button(page, "Approve").click()
            assert await until(lambda: firm.shop.ledger) == [("A1", 200, "maria@example.com")]

            await firm.control(down=True)
            await look_again(page)
            await expect(page.locator("#offline")).to_contain_text("provider cannot be used")
            await firm.control(down=False)
            await look_again(page)
            await expect(page.locator("#offline")).to_be_hidden()

            await expect(page.locator(".case")).to_contain_text("A2")
            await firm.change("u1", groups=["support"])
            await button(page, "Approve").click()
            await expect(page.locator(".case")).to_contain_text(
                "needs a token with the role approve"
            )
            assert len(await firm.runtime.pending()) == 2

            await firm.change("u1", groups=[])
            await look_again(page)
            await expect(page.locator(".problem")).to_have_text("Your session has ended.")
            await button(page, PROVIDER).click()  # the provider still knows her
            await expect(page.locator(".problem")).to_contain_text("has no role on this server")


async def test_a_provider_that_is_down_or_answers_wrongly_signs_nobody_in(browser):
    async with (
        company(provider={"down": True}) as firm,
        opened(browser, firm.url, also=[firm.issuer]) as page,
    ):
        await button(page, PROVIDER).click()
        await expect(page.locator(".problem")).to_contain_text("provider cannot be used")
        await firm.control(down=False, spoil={"nonce": "another"})
        await sign_in_as(page, "u1")
        await expect(page.locator(".problem")).to_contain_text("nonce")
        assert page.url == f"{firm.url}/"
        await firm.control(spoil=None)
        await button(page, PROVIDER).click()
        await expect(page.locator("#who")).to_have_text("maria@example.com")


@pytest.mark.parametrize("returns", ["maria", "owner"])
async def test_a_decision_made_after_the_session_ended_is_handed_back_to_its_maker(
    browser, returns
):
    async with bank(browser, refunds(3)) as (served, page):
        await page.goto(f"{served.url}/#/inbox/{await item_of(served, 'A1')}")
        await expect(page.locator(".case")).to_contain_text("A1")
        await button(page, "Reject").click()
        await page.keyboard.type("paid by cheque")
        # No poll may notice first, so the session ends only for the decision.
        await page.route("**/reject", lambda route: end_session(page, route))
        await button(page, "Reject this call").click()
        await expect(page.locator(".sign-in")).to_contain_text("1 decision did not go through")
        await page.unroute("**/reject")
        await page.reload()  # as a trip to a provider would
        await page.get_by_label("Token").fill(served.secrets[returns])
        await page.keyboard.press("Enter")
        await expect(page.locator("#who")).to_have_text(returns)
        if returns == "maria":
            await expect(page.locator(".case")).to_contain_text("A1")
            await expect(page.locator(".case")).to_contain_text("You had written: paid by cheque")
        else:
            await expect(button(page, "Approve")).to_be_visible()
            await expect(page.get_by_text("paid by cheque")).to_have_count(0)
        assert not await decisions(served, "A1")


async def end_session(page, route):
    await page.evaluate("""fetch("api/session", { method: "DELETE",
        headers: { "X-CSRF-Token": localStorage.getItem("quarterdeck-csrf:/") } })""")
    await route.continue_()


async def test_a_used_link_does_not_pass_for_whoever_is_signed_in(browser):
    async with console(browser) as (served, page):
        link = served.tokens.link("maria", served.url)
        await served[None].post("/sign-in", json={"code": link.partition("#code=")[2]})
        await page.goto(link)
        await expect(page.locator(".sign-in")).to_contain_text("already used")
        await expect(page.locator("#top")).to_be_hidden()
        await button(page, "Continue as owner").click()
        await expect(page.locator("#who")).to_be_visible()


async def test_a_token_that_only_freezes_gets_the_freezes_and_can_sign_out(browser):
    async def add(served):
        served.tokens.create("on call", ["freeze"])
        served.tokens.create("kiosk", ["freeze"], caller="ada")

    async with console(browser, "on call", before=add) as (served, page):
        await expect(page.locator("#nav a")).to_have_text(["Freezes"])
        await button(page, "Freeze writes").click()
        await button(page, "Freeze now").click()
        await expect(page.locator("#frozen")).to_contain_text("Every write is frozen by on call")
        await page.locator("#who").click()
        await button(page, "Sign out").click()
        await expect(page.get_by_label("Token")).to_be_visible()
        await page.goto(served.tokens.link("kiosk", served.url))
        await expect(page.locator("#page")).to_contain_text("No page is for your roles")


async def test_someone_whom_the_application_knows_needs_no_sign_in(browser):
    def authenticate(request):
        return Token("ines", ["approve"]) if "x-user" in request.headers else None

    async with serving(authenticate=authenticate, remind_after=0.001) as served:
        await served["shop"].run("refund 500")
        async with opened(browser, served.url, extra_http_headers={"X-User": "ines"}) as page:
            await expect(page.locator(".rows .badge")).to_have_text("Overdue")
            await button(page, "Approve").click()
            assert await until(lambda: served.shop.ledger) == [("4417", 500, "ines")]
            await page.locator("#who").click()
            await expect(page.locator("#theme")).to_be_visible()
            await expect(page.locator("#sign-out")).to_be_hidden()
