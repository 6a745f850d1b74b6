"""Readers for other schedulers' files: a crontab, Bitrix's `b_agent` and Webasyst's `cron.php`."""
