# The functions that ssh-runner calls on a host. They need a POSIX shell and its standard utilities, and use setsid and
# /proc where those exist. The caller sets $mark, and sets $library to this text.
#
# A record is a private directory with these files:
#   boot     the boot id at the time the record was made
#   pid      the supervisor's process id, process group and start time. Creating it is the right to run the command
#   script   the script, while it runs
#   text     stdout and stderr, until muster has read them
#   outputs  $MUSTER_OUTPUT
#   exit     the exit code
#   stopped  present if muster has ended the command

records=$HOME/.muster/tries
boot=
read -r boot 2>/dev/null </proc/sys/kernel/random/boot_id

# reply ends an answer. What was printed before it is the answer's body.
reply() { printf '\n%s %s\n' "$mark" "$*"; }

# inspect PID sets $group and $since, or fails if no such process is alive.
inspect() {
	if [ -r /proc/self/stat ]; then
		read -r stat 2>/dev/null <"/proc/$1/stat" || return
		set -- ${stat##*) }
		[ "$1" != Z ] && group=$3 since=${20}
	else
		set -- $(ps -o pgid= -o lstart= -p "$1")
		[ $# -gt 1 ] && group=$1 && shift && since=$*
	fi
}

# read_record ID sets $dir, $state and $code. For a command that is running, it also sets $group.
read_record() {
	dir=$records/$1 pid= code= alive=false
	read -r noted_boot 2>/dev/null <"$dir/boot" || { state=gone; return; }
	read -r pid noted_group noted_since 2>/dev/null <"$dir/pid"
	# The start time tells the supervisor from a later process that has been given its id.
	if [ -n "$noted_group" ] && [ "$noted_boot" = "$boot" ] && inspect "$pid" && [ "$since" = "$noted_since" ]; then
		alive=true
	fi
	read -r code 2>/dev/null <"$dir/exit" # only now, or an exit between the two tests would look like a loss
	if [ "$pid" = withdrawn ]; then state=withdrawn
	elif [ -e "$dir/stopped" ] && ! $alive; then state=stopped
	elif [ -n "$code" ] && [ ! -e "$dir/stopped" ]; then state=exited
	elif $alive; then state=running
	elif [ -z "$pid" ] && [ "$noted_boot" = "$boot" ]; then state=prepared
	else state=lost # also if there is no pid after a reboot: a power cut may have lost that file
	fi
	noted_group=
}

# prepare ID makes an empty record, and removes the records that are more than a week old.
prepare() {
	if (umask 077 && mkdir -p "$records/$1" && cd "$records/$1" && true >outputs && echo "$boot" >boot) &&
		{ [ ! -e "$records/$1/pid" ] || rm "$records/$1/pid"; }; then
		for old in $(cd "$records" && find . ! -name . -prune -mtime +7); do
			read_record "$old"
			[ "$state" = running ] || rm -rf "$dir"
		done
		reply ok
	else
		reply failed
	fi 2>&1
}

# claim TEXT creates the file pid in $dir, or fails if that file exists.
claim() { (set -C && echo "$1" >"$dir/pid") 2>/dev/null; }

# start ID JOB runs a supervisor in the background, in a process group of its own. JOB is shell code that sets $script and
# defines the function job. It is passed on stdin, so it is in no command line. The end is announced on stderr.
start() {
	setsid=
	command -v setsid >/dev/null && setsid=setsid
	{
		$setsid sh >/dev/null <<-END
			{ $library
			$2
			supervise $1; }
		END
		echo "$mark" >&2
	} >/dev/null &
	reply ok
}

# supervise ID runs the function job, unless another supervisor has done so.
supervise() {
	dir=$records/$1
	trap : TERM HUP
	inspect $$ && claim "$$ $group $since" || exit
	exec </dev/null >>"$dir/text" 2>&1
	[ -z "$script" ] || cat >"$dir/script" <<-END
		$script
	END
	[ $? = 0 ] && (export MUSTER_OUTPUT="$dir/outputs" && job "$dir/script")
	code=$?
	[ -z "$script" ] || rm -f "$dir/script"
	echo $code >"$dir/exit"
}

# follow ID OFFSET LIMIT answers with the record's state, and its text from OFFSET. Of a longer text than LIMIT bytes, it
# gives the end.
follow() {
	read_record "$1"
	size=0 from=$2
	[ ! -s "$dir/text" ] || size=$(($(wc -c <"$dir/text")))
	[ $((size - from)) -le "$3" ] || from=$((size - $3))
	[ $size -le $from ] || tail -c +$((from + 1)) "$dir/text" | head -c $((size - from))
	reply "$state" "$from" "${code:-0}"
}

# stop ID ends the command's process group: with TERM, and after ten seconds with KILL. A command that has not begun
# never will.
stop() {
	read_record "$1"
	if [ "$state" = prepared ] && ! claim withdrawn; then
		sleep 1 # a supervisor has just won
		read_record "$1"
	fi
	[ "$state" = running ] || return 0
	true >"$dir/stopped"
	kill -TERM "-$group"
	for second in 1 2 3 4 5 6 7 8 9 10; do
		kill -0 "-$group" || return 0
		sleep 1
	done
	kill -KILL "-$group"
	sleep 1
} 2>/dev/null

# attach ID ends the command and removes its record when this shell ends, as it does when the connection closes.
attach() {
	trap exit HUP PIPE
	trap "stop $1; rm -rf \"\$records/$1\"" EXIT
}

# settle ID LIMIT answers with the outputs, and removes the files in which a secret may be.
settle() {
	dir=$records/$1
	[ ! -s "$dir/outputs" ] || head -c "$2" "$dir/outputs"
	rm -f "$dir/text" "$dir/script"
	reply ok
}

# restart BOOT COMMAND... runs a reboot command, but only during that boot. It answers before and after the command.
# The command's output is collected, because a write to a closed connection would kill the command.
restart() {
	reply ok
	[ "$1" = "$boot" ] || return
	shift
	said=$(PATH=$PATH:/usr/sbin:/sbin && exec </dev/null 2>&1 && exec "$@")
	code=$?
	printf %s "$said"
	reply $code
}
