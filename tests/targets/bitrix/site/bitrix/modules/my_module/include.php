<?php

class CMyModule
{
    public static function Agent007($count)
    {
        note("greeting $count");
        return $count < 7 ? 'CMyModule::Agent007(' . ($count + 1) . ');' : '';
    }
}
