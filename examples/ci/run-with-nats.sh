#!/bin/sh
# Runs a plan with nothing but the nats CLI, and exits as `muster run` would: run-with-nats.sh ID PLAN
# The plan may name no file, since only the muster command uploads those.
set -eu
[ $# -eq 2 ] && [ -r "$2" ] || { echo "usage: $0 ID PLAN, where PLAN is a file" >&2 && exit 2; }
command -v nats >/dev/null || { echo "the nats CLI is not on the PATH" >&2 && exit 2; }
id=$1 plan=$2

# The plan as a JSON string.
text=$(tr -d '\r' <"$plan" | sed 's/[\\"]/\\&/g; s/	/\\t/g; s/$/\\n/' | tr -d '\n')

[ "${#text}" -lt 1000000 ] || { echo "$plan is too large for a message; use the muster command" >&2 && exit 2; }

# `nats request` exits with 0 whatever the answer, and prints nothing if there is none.
ask() { printf '%s' "$2" | nats request --raw --no-templates --force-stdin --timeout 150s "muster.api.run.$1" || true; }

silences=0
await() {
	silences=$((silences + 1))
	[ "$silences" -le 60 ] || { echo "no coordinator answers; check NATS_URL" >&2 && exit 2; }
	sleep 2
}

while answer=$(ask start "{\"id\": \"$id\", \"plan\": \"$text\"}"); do
	case $answer in
	'{"run":'*) break ;;
	'' | *'"code":"unavailable"'*) await ;;
	*) echo "$answer" >&2 && exit 2 ;;
	esac
done

# The warnings also tell if the run had ended already, so that its verdict is an old one.
printf '%s\n' "$answer" | sed -n 's/.*"warnings":\["\(.*\)"\]\(,"missing".*\)\{0,1\}}$/warning: \1/p' >&2

while answer=$(ask wait "{\"run\": \"$id\", \"format\": \"text\", \"timeout\": \"30s\"}"); do
	case $answer in
	running | stopping) silences=0 ;;
	'' | *'"code":"unavailable"'*) await ;;
	*) break ;;
	esac
done

echo "run $id: $answer"
[ "$answer" = succeeded ] && exit 0
ask why "{\"run\": \"$id\"}"
[ "$answer" = degraded ] && exit 3
exit 1
