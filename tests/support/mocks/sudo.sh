#!/bin/sh
# Stands in for sudo. Like the real one it drops the environment; it gives no privilege, and notes its arguments.
echo "$@" >sudo.log
shift
exec env -i PATH=/usr/bin:/bin "$@"
