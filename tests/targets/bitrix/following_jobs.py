"""A service that follows the site in `site.toml`. Settings can shorten its claims on rows."""

from nextcall.targets.bitrix import claims
from tests.kit import here, make_app, setting

claims.RENEW_EVERY = setting("renew_every", claims.RENEW_EVERY)
claims.CLAIM_FOR = setting("claim_for", claims.CLAIM_FOR)

app = make_app()
app.load(here() / "site.toml")
