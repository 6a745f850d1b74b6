"""A service that follows the site in `site.toml`. Settings can shorten its claims on rows."""

from nextcall.targets.bitrix import claims
from tests.kit import here, is_open, make_app, note, setting

claims.RENEW_EVERY = setting("renew_every", claims.RENEW_EVERY)
claims.CLAIM_FOR = setting("claim_for", claims.CLAIM_FOR)
keep = claims.Claim.keep


def keep_until_told(claim):
    if is_open("renew no more"):
        note("not renewing")
    else:
        keep(claim)


if setting("may_stop_renewing"):
    claims.Claim.keep = keep_until_told

app = make_app()
app.load(here() / "site.toml")
