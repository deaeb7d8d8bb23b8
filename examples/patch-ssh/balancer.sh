#!/bin/sh
# Puts $SERVER of HAProxy's backend "web" into $STATE: drain or ready. A drain waits for the server's sessions to end.
set -eu

ask() { echo "$1" | socat stdio /run/haproxy/admin.sock; }
sessions() { ask "show stat" | awk -F, -v server="$SERVER" '$1 == "web" && $2 == server { print $5 }'; }

# HAProxy answers with an empty line, or else with an error.
answer=$(ask "set server web/$SERVER state $STATE")
if [ -n "$answer" ]; then
	echo "$answer" >&2
	exit 1
fi
while [ "$STATE" = drain ] && [ "$(sessions)" != 0 ]; do
	sleep 1
done
