<?php
// Bitrix's own runner, left on. It goes through the table until it is killed.
require __DIR__ . '/boot.php';

while (true) {
    CAgent::ExecuteAgents();
    file_put_contents(__DIR__ . '/rounds', '.', FILE_APPEND);
    usleep(random_int(50000, 900000));
}
