<?php
// What the site's own scripts begin with.
$_SERVER['DOCUMENT_ROOT'] = __DIR__;
define('NO_AGENT_CHECK', true);
define('NOT_CHECK_PERMISSIONS', true);
define('DisableEventsCheck', true);
require __DIR__ . '/bitrix/modules/main/include/prolog_before.php';
