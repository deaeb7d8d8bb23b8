# The functions that ssh-runner calls on a host. They need a POSIX shell and its standard utilities, and use setsid and
# /proc where those exist. The caller sets $mark, and sets $library to this text.
#
# A record is a private directory with these files:
#   boot     the boot id at the time the record was made
#   job      a digest of the command, until muster has read the result
#   pid      the supervisor's process id, process group, session and start time. Whoever creates it may run the command
#   script   the script, while it runs
#   pipe     a FIFO through which the command's output reaches the file text
#   text     stdout and stderr, until muster has read them
#   outputs  $MUSTER_OUTPUT
#   exit     the exit code
#   stopped  present if muster has ended the command. It is empty, unless some process has survived that

records=$HOME/.muster/tries
boot=
read -r boot 2>/dev/null </proc/sys/kernel/random/boot_id

# reply ends an answer. What was printed before it is the answer's body.
reply() { printf '\n%s %s\n' "$mark" "$*"; }

# inspect PID sets $group, $session and $since, or fails if no such process is alive.
inspect() {
	if [ -r /proc/self/stat ]; then
		read -r stat 2>/dev/null <"/proc/$1/stat" || return
		set -- ${stat##*) }
		[ "$1" != Z ] && group=$3 session=$4 since=${20}
	else
		set -- $(ps -o pgid= -o lstart= -p "$1")
		[ $# -gt 1 ] && group=$1 session=unknown && shift && since=$*
	fi
}

# read_record ID sets $dir, $state and $code, and the variables that start with its_.
read_record() {
	dir=$records/$1 code= alive=false its_pid= its_group= its_job=
	read -r its_boot 2>/dev/null <"$dir/boot" || { state=gone; return; }
	read -r its_job 2>/dev/null <"$dir/job"
	read -r its_pid its_group its_session its_since 2>/dev/null <"$dir/pid"
	# The start time tells the supervisor from a later process that has been given its id.
	if [ -n "$its_group" ] && [ "$its_boot" = "$boot" ] && inspect "$its_pid" && [ "$since" = "$its_since" ]; then
		alive=true
	fi
	read -r code 2>/dev/null <"$dir/exit" # only now, or an exit between the two tests would look like a loss
	if [ "$its_pid" = withdrawn ]; then state=withdrawn
	elif [ -s "$dir/stopped" ]; then state=survived
	elif [ -e "$dir/stopped" ] && ! $alive; then state=stopped
	elif [ -n "$code" ] && [ ! -e "$dir/stopped" ]; then state=exited
	elif $alive; then state=running
	elif [ -z "$its_pid" ] && [ "$its_boot" = "$boot" ]; then state=prepared
	else state=lost # also if there is no pid after a reboot: a power cut may have lost that file
	fi
}

# prepare ID DIGEST makes an empty record, and removes the records that are more than a week old.
prepare() {
	if (umask 077 && mkdir -p "$records/$1" && cd "$records/$1" && { [ ! -e pid ] || rm pid; } &&
		{ [ -p pipe ] || mkfifo pipe; } && true >outputs && echo "$2" >job && echo "$boot" >boot); then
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

# start ID JOB runs a supervisor in the background, in a session of its own. JOB is shell code that sets $script and
# defines the function job. It is passed on stdin, so it is in no command line. The end is announced on stderr.
start() {
	detach=
	command -v setsid >/dev/null && detach=setsid
	{
		# A shell makes its background commands ignore these signals, and only another program can undo that.
		env --default-signal=INT,QUIT true 2>/dev/null && detach="$detach env --default-signal=INT,QUIT"
		$detach sh <<-END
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
	inspect $$ && claim "$$ $group $session $since" || exit
	exec </dev/null 2>/dev/null
	# The output goes through a pipe, because `>/dev/stderr` would empty a file. A full disk must not break that pipe.
	(trap '' TERM HUP; cat >>"$dir/text" || cat; true >"$dir/drained") <"$dir/pipe" &
	(
		[ -z "$script" ] || cat >"$dir/script" <<-END || exit
			$script
		END
		export MUSTER_OUTPUT="$dir/outputs"
		job "$dir/script"
	) >"$dir/pipe" 2>&1
	code=$?
	[ -z "$script" ] || rm -f "$dir/script"
	# A daemon that the command has started may keep the pipe open, so wait only a second for the last of the output.
	for pause in 0.005 0.02 0.1 0.3 0.6; do
		[ -e "$dir/drained" ] || sleep $pause || sleep 1
	done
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
	reply "$state" "$from" "${code:-0}" "${its_job:-none}"
}

# signal NAME sends a signal to the command's process group, and to the rest of its session, since a program such as
# timeout makes a group of its own. It fails if no such process is left.
signal() {
	[ "$its_session" != unknown ] || { kill "-$1" "-$its_group"; return; }
	kill "-$1" "-$its_group"
	found=false
	for process in /proc/[0-9]*; do
		inspect "${process#/proc/}" && [ "$session" = "$its_session" ] || continue
		found=true
		[ "$group" = "$its_group" ] || kill "-$1" "${process#/proc/}"
	done
	$found
}

# stop ID ends the command: with TERM, and after ten seconds with KILL. A command that has not begun never will.
stop() {
	read_record "$1"
	if [ "$state" = prepared ] && ! claim withdrawn; then
		sleep 1 # a supervisor has just won
		read_record "$1"
	fi
	[ "$state" = running ] || return 0
	true >"$dir/stopped"
	for name in TERM 0 0 0 0 0 0 0 0 0 KILL KILL KILL; do
		signal $name || return 0
		sleep 1
	done
	signal 0 && echo survivors >"$dir/stopped"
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
	rm -f "$dir/text" "$dir/script" "$dir/job"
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
