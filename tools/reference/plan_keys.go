package main

import "github.com/muster-fleet/muster/pkg/plan"

// This file describes each key of a plan once. Both the schema and docs/reference/plan-keys.md are made from it. An editor
// shows a meaning by itself, so it must not have links, or refer to the key above it.

// planKey is one key of a map in a plan.
type planKey struct {
	name    string
	value   schema
	meaning string
}

var rootKeys = []planKey{
	{"name", text,
		"The plan's name, which its runs show."},
	{"vars", typed("object"),
		"The default values of the plan's variables, by name. A variable that has no default must be given a value " +
			"when the run starts."},
	{"targets", schema{},
		"Groups of targets, by name. Each group is a list of targets, or a source. Groups do not nest."},
	{"stages", schema{"type": "array", "minItems": 1, "items": ref("stage")},
		"Required. The list of stages and blocks."},
	{"max_fail_percentage", nonNull(number),
		"The default for each stage that sets none. If the plan sets none either, it is 100."},
	{"max_lost_percentage", nonNull(number),
		"The percentage of targets that the whole run may lose. Each lost target counts once, out of all the " +
			"targets that are in some stage and were not found already deployed."},
	{"other_stages", listOf(text),
		"The stages of other plans that share these targets. A target's `with` may name them, and any other unknown " +
			"name is then an error."},
}

var targetKeys = []planKey{
	{"name", text,
		"Required. A name has letters, digits and `- _ : / @ +`, with single dots between them, and may have ranges " +
			"such as `cmp[01:40]`. Two names may not differ only in case."},
	{"address", text,
		"An IP address or a host name, with no port. Without one, later stages use the address that an action has " +
			"learnt."},
	{"parent", text,
		"What the target runs on, such as a VM's hypervisor. A parent need not be a target."},
	{"labels", mapOf(text),
		"Keys and values, by which `limits`, `concurrency` and `max_unavailable` can group targets."},
	{"with", mapOf(typed("object")),
		"The target's own parameters, by stage name. For a block, name a stage inside it. Each key replaces the " +
			"whole of that key in the stage's `with`."},
}

var (
	inventoryKey = planKey{plan.SourceInventory, text,
		"Reads the hosts of an Ansible inventory. The path is relative to the plan. It names an INI or YAML file, " +
			"the output of `ansible-inventory --list`, or a directory of such files."}
	manifestsKey = planKey{plan.SourceManifests, text,
		"Reads the objects in Kubernetes manifests. The path is relative to the plan."}
	optionalKey = planKey{"optional", flag,
		"If true, the source may give no targets. Otherwise an empty answer refuses the run."}
	sourceViaKey = planKey{"via", text,
		"For a source that asks a backend: the backend's name under `backends` in muster.yaml."}
	groupKey = planKey{"group", text,
		"For `inventory`: a group, or a pattern as for `--limit`. The default is `all`. A name that the inventory " +
			"lacks is an error."}
)

// hostKeys belong to the sources that give hosts with variables.
var hostKeys = []planKey{
	{"address_var", text,
		"The variable that holds a host's address. The default is `ansible_ssh_host`, else `ansible_host`."},
	{"parent_var", text,
		"The variable that holds a host's parent."},
	{"label_vars", listOf(text),
		"The variables that become labels of the same name."},
	{"with_vars", mapOf(typed("object")),
		"Each host's own parameters, by stage name. `$name` and `${name}` stand for a variable, and `$$` for a " +
			"dollar sign. `$inventory_hostname` is the host's name."},
}

// commonKeys belong to plain stages, blocks, and the stages inside blocks.
var commonKeys = []planKey{
	{"name", text,
		"Required. A name has letters, digits, `-` and `_`, and is unique in the whole plan."},
	{"when", flag,
		"Only the targets for which this is true take part. The value is true, false, or one `${{ }}`."},
	{"unless", flag,
		"Only the targets for which this is false take part. The value is true, false, or one `${{ }}`."},
}

// actionKeys say what is done to one target. A block cannot have them.
var actionKeys = []planKey{
	{"action", schema{},
		"Required. What to do to each target. `muster actions` lists the actions."},
	{"with", typed("object"),
		"The action's parameters."},
	{"via", text,
		"The backend to use, by its name under `backends` in muster.yaml."},
	{"timeout", number,
		"The time for all of one target's tries together, counted from when its work starts. Each action has a " +
			"default."},
	{"retries", number,
		"How many more tries a target gets after the first. The default is 0. " +
			"A failure as `invalid`, `worker_fault` or `outcome_unknown` is tried again only by `muster retry`."},
	{"retry_delay", number,
		"The pause before each try after the first."},
	{"try_timeout", number,
		"The timeout for a single try."},
	{"ignore_errors", flag,
		"If true, the stage has no limits. A failure is recorded, but the target is not lost."},
	{"no_log", flag,
		"If true, muster stores none of the stage's output text, and its results quote nothing that a host printed. " +
			"It overrides `show_console`."},
}

// flowKeys say which targets go when, and how many may fail. A stage inside a block cannot have them.
var flowKeys = []planKey{
	{"targets", listOf(text),
		"Required. A group, or a list of groups."},
	{"after", listOf(text),
		"The stages or blocks that this one follows, with no cycles. The default is the one written before it, and " +
			"`[]` starts it at once."},
	{"ignore", listOf(text),
		"Names, ranges, groups, globs or `~regex` patterns to leave out of this stage and its counts. Those targets " +
			"go on to the next stage. A name that is not in the plan is an error."},
	{"max_fail_percentage", nonNull(number),
		"The percentage of the targets that may fail, from 0 to 100, such as `25` or `\"12.5%\"`. With `serial`, it " +
			"applies to each batch. The default is the plan's value, else 100."},
	{"limits", nonNull(listOf(object(properties(limitKeys)))),
		"Further limits on failures, all of which must hold."},
	{"barrier", nonNull(flag),
		"If true, no target goes on until every target has finished this stage. Some `maas.configure` stages are " +
			"barriers by default."},
	{"serial", nonNull(listOf(number)),
		"Splits the targets into batches, which run one after another. The value is a count, a percentage, or a " +
			"list of them whose last entry repeats. 0 takes all the remaining targets."},
	{"soak", nonNull(number),
		"The pause between one batch and the next. It needs `serial`."},
	{"concurrency", windows(),
		"How many targets may work at once: a count, a percentage, `{per: rack, max: 2}`, or a list of these. A " +
			"target frees its slot when it finishes, even if it has failed."},
	{"max_unavailable", windows(),
		"How many targets may be out of service at once, written like `concurrency`. A target that has failed keeps " +
			"its slot, unless it was rolled back."},
	{"only_during", nonNull(listOf(hours())),
		"The days and hours at which a target may start. Targets that have started go on."},
	{"approval", nonNull(approval()),
		"Makes the stage wait for a person: `start`, `batches`, a list of both, or a map with `at`."},
}

var blockKeys = []planKey{
	{"stages", innerStages(),
		"Makes this stage a block, which has no `action`. Each target goes through these stages by itself. Blocks " +
			"do not nest."},
	{"rollback", innerStages(),
		"The stages for a target that has failed in the block's `stages`."},
	{"always", innerStages(),
		"The stages that run last, for every target that entered the block."},
}

var limitKeys = []planKey{
	{"max_failures", nonNull(number),
		"The limit is breached when more than this many targets have failed."},
	{"max_fail_percentage", schema{"anyOf": []schema{nonNull(number), object(properties(fromLabelKeys), "label")}},
		"The limit is breached when more than this percentage of the targets have failed. The value is a number, or " +
			"`{label: NAME}`."},
	{"min_succeeded", nonNull(number),
		"The limit is breached when fewer than this many targets can still succeed. The number is capped at the " +
			"number of targets that the limit counts."},
	{"per", nonNull(text),
		"Applies the limit separately to each value of this label, or with `parent` to each parent. Targets without " +
			"the label form one group."},
	{"where", nonNull(mapOf(text)),
		"Applies the limit only to the targets that have these labels."},
	{"count", nonNull(text),
		"With `parent`, the limit counts parents, and a parent has failed if one of its children has. The default " +
			"is `target`."},
}

var fromLabelKeys = []planKey{
	{"label", text,
		"Under `max_fail_percentage`: the label that holds the percentage, as from an inventory. All the targets " +
			"must have the same value."},
}

var windowKeys = []planKey{
	{"max", nonNull(number),
		"Required. A count, or a percentage of the stage's targets or of each group's. A percentage is rounded " +
			"down, to at least 1. Ignored targets, and those outside the `--limit` of `muster run`, do not count."},
	{"per", nonNull(text),
		"Gives each value of this label its own slots, or with `parent` each parent. Targets without the label form " +
			"one group."},
}

var hoursKeys = []planKey{
	{"days", nonNull(listOf(text)),
		"The days on which the span begins, such as `[sat, sun]`. The default is every day."},
	{"from", nonNull(text),
		"The time of day at which the span begins, such as `\"22:00\"`. Leave out `from` and `until` for whole " +
			"days."},
	{"until", nonNull(text),
		"The time of day at which the span ends. If it is before `from`, it is on the next day."},
	{"zone", nonNull(text),
		"Required. A time zone, such as Europe/Berlin. Times follow the wall clock, so a span is an hour longer or " +
			"shorter when daylight saving time changes."},
}

var approvalKeys = []planKey{
	{"at", nonNull(listOf(text)),
		"Required. `start` waits before the stage starts. `batches` waits before each batch after the first, and " +
			"needs `serial`. A list can have both."},
	{"timeout", nonNull(number),
		"The run stops as failed if a request stays open for this long. The time counts during a pause, but not " +
			"while muster is down."},
	{"not_by_starter", nonNull(flag),
		"If true, nobody who started the run, or a run that it retries, may approve. It needs a server with named " +
			"users."},
}
