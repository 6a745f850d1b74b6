<?php
// The site's own code at work: calls the function that standard input names, and prints its result.
require __DIR__ . '/boot.php';

// Runs any number of statements, and returns the rows of the last one.
function sql($statements)
{
    $link = $GLOBALS['DB']->link();
    $link->set_charset('utf8mb4');
    $link->multi_query($statements);
    do {
        $result = $link->store_result();
    } while ($link->more_results() && $link->next_result());
    return $result ? $result->fetch_all(MYSQLI_ASSOC) : [];
}

list($function, $arguments) = json_decode(stream_get_contents(STDIN), true);
echo json_encode($function(...$arguments));
