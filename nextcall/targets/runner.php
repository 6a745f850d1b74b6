<?php
// Boots a Bitrix site, calls one agent, and writes what it returned to a file.
// The request is JSON on standard input. Nothing is evaluated.

final class NextcallRunner
{
    public static $request;
    private static $answered = false;

    public static function answer(array $answer)
    {
        if (!self::$answered) {
            self::$answered = true;
            $flags = isset($answer['error']) ? JSON_INVALID_UTF8_SUBSTITUTE : 0;
            $json = json_encode($answer, $flags)
                ?: json_encode(['error' => 'the agent returned text that is not in the site\'s encoding']);
            file_put_contents(self::$request['answer'], $json);
        }
    }

    public static function fail($message)
    {
        self::answer(['error' => self::recode($message, self::charset(), 'UTF-8')]);
    }

    public static function onShutdown()
    {
        $error = error_get_last();
        if ($error && $error['type'] & (E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR)) {
            self::fail("PHP fatal error: {$error['message']} in {$error['file']}:{$error['line']}");
        }
    }

    private static function charset()
    {
        if (defined('BX_UTF') && BX_UTF) {
            return 'UTF-8';
        }
        return defined('SITE_CHARSET') ? SITE_CHARSET : (defined('LANG_CHARSET') ? LANG_CHARSET : 'UTF-8');
    }

    private static function recode($value, $from, $to)
    {
        if (strcasecmp($from, $to) === 0) {
            return $value;
        }
        if (is_array($value)) {
            $recoded = [];
            foreach ($value as $key => $item) {
                $recoded[self::recode($key, $from, $to)] = self::recode($item, $from, $to);
            }
            return $recoded;
        }
        $recoded = is_string($value) ? @iconv($from, $to, $value) : $value;
        if ($recoded === false && is_string($value)) {
            throw new RuntimeException("some text cannot be written in $to");
        }
        return $recoded;
    }

    public static function run()
    {
        $module = self::$request['module'];
        if ($module && $module !== 'main' && !CModule::IncludeModule($module)) {
            self::answer(['error' => "the module $module is not installed"]);
            return;
        }
        $name = self::recode(self::$request['name'], 'UTF-8', self::charset());
        if (!is_callable($name)) {
            self::fail("$name is not a function or a static method of this site");
            return;
        }
        $GLOBALS['pPERIOD'] = self::$request['interval'];
        $GLOBALS['USER'] = null;
        $next = call_user_func_array($name, self::recode(self::$request['args'], 'UTF-8', self::charset()));
        $text = is_scalar($next) || $next === null ? (string)$next : gettype($next);
        self::answer([
            'next' => self::recode($text, self::charset(), 'UTF-8'),
            'period' => (int)$GLOBALS['pPERIOD'],
        ]);
    }
}

if (PHP_SAPI !== 'cli') {
    exit(1);
}
NextcallRunner::$request = json_decode(stream_get_contents(STDIN), true);
register_shutdown_function(['NextcallRunner', 'onShutdown']);

$_SERVER['DOCUMENT_ROOT'] = $DOCUMENT_ROOT = NextcallRunner::$request['root'];
define('NO_KEEP_STATISTIC', true);
define('NOT_CHECK_PERMISSIONS', true);
define('BX_NO_ACCELERATOR_RESET', true);
define('DisableEventsCheck', true);
// Without this the site would run all its other agents too.
define('NO_AGENT_CHECK', true);
if (NextcallRunner::$request['site']) {
    define('SITE_ID', NextcallRunner::$request['site']);
}

try {
    // In global scope, where the site's init.php expects to be.
    require $_SERVER['DOCUMENT_ROOT'] . '/bitrix/modules/main/include/prolog_before.php';
    set_time_limit(0);
    NextcallRunner::run();
} catch (Throwable $nextcallError) {
    NextcallRunner::fail(sprintf(
        '%s: %s in %s:%d',
        get_class($nextcallError),
        $nextcallError->getMessage(),
        $nextcallError->getFile(),
        $nextcallError->getLine()
    ));
}
if (is_callable(['CMain', 'FinalActions'])) {
    CMain::FinalActions();
}
