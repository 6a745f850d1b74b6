<?php
// Boots a Bitrix site, carries out one request, and writes the answer to a file.
// The request is a line of JSON on standard input. Nothing is evaluated.

require __DIR__ . '/agent.php';
require __DIR__ . '/table.php';

final class NextcallRunner
{
    public static $request;
    private static $answered = false;

    public static function answer(array $answer)
    {
        if (self::$answered || !isset(self::$request['answer'])) {
            return;
        }
        self::$answered = true;
        // An imported agent's next call is stored as it is sent, so it must arrive unchanged.
        $json = json_encode($answer, isset($answer['next']) ? 0 : JSON_INVALID_UTF8_SUBSTITUTE)
            ?: json_encode(['error' => "the agent returned text that is not in the site's encoding"]);
        file_put_contents(self::$request['answer'], $json);
    }

    public static function fail($message)
    {
        self::answer(['error' => NextcallText::toShow($message)]);
    }

    public static function onShutdown()
    {
        $error = error_get_last();
        $fatal = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;
        if ($error && $error['type'] & $fatal) {
            // The error may be that the memory ran out.
            ini_set('memory_limit', '-1');
            $firstLine = explode("\n", $error['message'])[0];
            self::fail("PHP fatal error: $firstLine in {$error['file']}:{$error['line']}");
        }
    }

    public static function runsAnAgent()
    {
        return in_array(self::$request['action'], ['call', 'run'], true);
    }

    public static function carryOut(array $request)
    {
        switch ($request['action']) {
            case 'call':
                NextcallAgent::includeModule($request['module']);
                list($next, $period) = NextcallAgent::call($request['name'], $request['args'], $request['interval']);
                return ['next' => NextcallText::fromSite($next), 'period' => $period];
            case 'list':
                return ['rows' => (new NextcallTable())->report()];
            case 'run':
                return (new NextcallTable())->run($request);
            case 'renew':
                return ['until' => (new NextcallTable())->renew($request['row'], $request['seconds'])];
            case 'guard':
                (new NextcallTable())->release($request['row'], $request['claim']);
                return [];
        }
    }

    // Waits for a run to end. Returns its DATE_CHECK if it left its row claimed, or else null.
    public static function abandonedClaim()
    {
        $claim = null;
        while (($line = fgets(STDIN)) !== false && $line !== "ended\n") {
            if ($line === "settled\n") {
                return null;
            }
            list($event, $time) = explode(' ', trim($line), 2);
            // Ignore a renewal that comes before the run has claimed its row.
            if ($event === 'claimed' || $claim !== null) {
                $claim = $time;
            }
        }
        return $claim;
    }
}

if (PHP_SAPI !== 'cli') {
    exit(1);
}
NextcallRunner::$request = json_decode(fgets(STDIN), true);
if (NextcallRunner::$request['action'] === 'guard') {
    NextcallRunner::$request['claim'] = NextcallRunner::abandonedClaim();
    if (NextcallRunner::$request['claim'] === null) {
        exit(0);
    }
}
register_shutdown_function(['NextcallRunner', 'onShutdown']);

$_SERVER['DOCUMENT_ROOT'] = $DOCUMENT_ROOT = NextcallRunner::$request['root'];
define('NO_KEEP_STATISTIC', true);
define('NOT_CHECK_PERMISSIONS', true);
define('BX_NO_ACCELERATOR_RESET', true);
define('DisableEventsCheck', true);
// Without this the site would run all its other agents too.
define('NO_AGENT_CHECK', true);
if (!NextcallRunner::runsAnAgent()) {
    // Without this each look at the table would leave a stored session behind.
    define('BX_SECURITY_SESSION_VIRTUAL', true);
}
if (NextcallRunner::$request['site']) {
    define('SITE_ID', NextcallRunner::$request['site']);
}

try {
    $nextcallProlog = $DOCUMENT_ROOT . '/bitrix/modules/main/include/prolog_before.php';
    if (!is_file($nextcallProlog)) {
        throw new NextcallFailure("there is no $nextcallProlog; set root to the site's document root");
    }
    // This must run in global scope, where the site's init.php expects to be.
    require $nextcallProlog;
    set_time_limit(0);
    NextcallRunner::answer(NextcallRunner::carryOut(NextcallRunner::$request));
} catch (NextcallFailure $nextcallError) {
    NextcallRunner::fail($nextcallError->getMessage());
} catch (Throwable $nextcallError) {
    NextcallRunner::fail(sprintf(
        '%s: %s in %s:%d',
        get_class($nextcallError),
        $nextcallError->getMessage(),
        $nextcallError->getFile(),
        $nextcallError->getLine()
    ));
}
if (NextcallRunner::runsAnAgent() && is_callable(['CMain', 'FinalActions'])) {
    CMain::FinalActions();
}
