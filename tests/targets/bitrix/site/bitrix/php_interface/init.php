<?
$fromInit = 'global';

// An agent that has no module must be found without one.
spl_autoload_register(function ($class) {
    if ($class === 'CMyModule') {
        CModule::IncludeModule('my_module');
    }
});

// Records that something ran, under which script, and when.
function note($what)
{
    $text = iconv(SITE_CHARSET, 'UTF-8', $what);
    $line = json_encode([$text, basename($_SERVER['SCRIPT_NAME']), microtime(true)]) . "\n";
    file_put_contents($_SERVER['DOCUMENT_ROOT'] . '/ledger', $line, FILE_APPEND);
}

// Handlers on real sites take a user for granted.
AddEventHandler('main', 'OnAfterEpilog', function () {
    $GLOBALS['USER']->IsAdmin();
});

define('BX_AGENTS_LOG_FUNCTION', 'logAgent');

function logAgent($row, $point, $result = null)
{
    $line = rtrim("$point {$row['NAME']} $result") . "\n";
    file_put_contents($_SERVER['DOCUMENT_ROOT'] . '/agents', $line, FILE_APPEND);
}

function act($how, $value = null)
{
    echo 'some output';
    switch ($how) {
        case 'throws':
            throw new LogicException('no stock');
        case 'quotes':
            throw new LogicException('refused ' . getenv($value));
        case 'dies':
            die('dying words');
        case 'fatal':
            ini_set('memory_limit', '8M');
            return str_repeat('x', 1 << 26);
        case 'sleeps':
            sleep(600);
        case 'waits':
            $GLOBALS['pPERIOD'] *= 2;
            return 'act("waits");';
        case 'scope':
            $seen = [is_object($GLOBALS['USER']), $GLOBALS['fromInit'], defined('BX_CHECK_AGENT_START'), CTimeZone::GetOffset()];
            return 'act(' . var_export($seen, true) . ');';
        case 'defers':
            Bitrix\Main\Application::getInstance()->addBackgroundJob(...$value);
            return "act('waits');";
        case 'echoes':
            return 'act("echoes", ' . var_export($value, true) . ');';
        case 'measures':
            return "act('$value', " . strlen($value) . ');';
    }
    return $value;
}
