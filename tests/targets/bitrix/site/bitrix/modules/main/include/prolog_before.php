<?
// A stand-in for Bitrix's core, with the parts that agents meet. It is not Bitrix's code.
// The short open tag is on purpose: real sites use it.

foreach (['NO_AGENT_CHECK', 'NOT_CHECK_PERMISSIONS', 'DisableEventsCheck'] as $constant) {
    defined($constant) or die("$constant is not defined");
}
file_put_contents($_SERVER['DOCUMENT_ROOT'] . '/boots', basename($_SERVER['SCRIPT_NAME']) . "\n", FILE_APPEND);

$siteSettings = json_decode(file_get_contents($_SERVER['DOCUMENT_ROOT'] . '/settings.json'), true);
define('SITE_CHARSET', $siteSettings['charset']);
define('AGENT_LOCK', $siteSettings['lock']);

require __DIR__ . '/../classes/database.php';
require __DIR__ . '/../classes/agent.php';

$DB = new CDatabase($siteSettings);
$USER = 'a visitor';

class CMain
{
    public static function FinalActions()
    {
        touch($_SERVER['DOCUMENT_ROOT'] . '/final');
    }
}

class CModule
{
    public static function IncludeModule($id)
    {
        $file = $_SERVER['DOCUMENT_ROOT'] . "/bitrix/modules/$id/include.php";
        return is_file($file) && require_once $file;
    }
}

class CTimeZone
{
    private static $disabled = 0;

    public static function Disable()
    {
        self::$disabled++;
    }

    public static function Enable()
    {
        self::$disabled--;
    }

    public static function GetOffset()
    {
        return self::$disabled ? 0 : 7200;
    }
}

require $_SERVER['DOCUMENT_ROOT'] . '/bitrix/php_interface/init.php';
