"""A Bitrix site's PHP agents: followed in its `b_agent` table, or imported from it for good."""
